"""From a config to its job: checks first, then the dataset, then the model."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from dcapm.classifier import Classifier
from dcapm.data import Dataset
from dcapm.data.registry import dataset_loader
from dcapm.errors import DcapmError
from dcapm.methods.registry import require_fitting
from dcapm.metrics._removal import responses_of
from dcapm.models import Model
from dcapm.models.checkpoints import fine_tuned
from dcapm.models.registry import model_builder
from dcapm.models.training import Recipe
from dcapm.network.devices import choose_device, require_bfloat16
from dcapm.objective import contrasted
from dcapm.options import convert
from dcapm.run.behaviour import own_code, recognised
from dcapm.run.config import Config
from dcapm.run.identity import specify
from dcapm.run.job import Job
from dcapm.sources import code_of, imported, name_of

# What the jobs of one sweep share, so that each dataset and model is loaded once.
Loaded = dict[str, Any]


def prepare(config: Config, loaded: Loaded) -> Job:
    open_dataset, spec = dataset_loader(config.dataset, config.data_dir), specify(config)
    build = model_builder(config.model, spec.kind)
    recipe = convert(Recipe | None, config.dataset.get("training"), "dataset.training")
    if not convert(bool, config.model["fine_tune"], "model.fine_tune"):
        recipe = None
    require_fitting(spec.method, spec.kind, config.scale)
    own_code(spec)  # imports the user's functions, so that a wrong name stops the job here
    function = (
        imported(config.target_function, "target_function") if config.target_function else None
    )
    device = choose_device(config.device)
    if config.precision == "mixed":
        require_bfloat16(device)

    def once(make: Callable[[], Any], *settings: Any) -> Any:
        key = json.dumps(settings, sort_keys=True)
        if key not in loaded:
            loaded[key] = make()
        return loaded[key]

    data = [config.dataset, config.data_dir]
    dataset: Dataset = once(open_dataset, *data)
    if not dataset.items:
        raise DcapmError(f"dataset={config.dataset['name']} has no samples to explain.")
    if config.target == "label" and not dataset.classes:
        raise DcapmError(f"target=label, but dataset={config.dataset['name']} has no labels.")
    if dataset.columns:
        build = partial(build, columns=dataset.columns, table=dataset if dataset.header else None)

    def load_model() -> Model:
        name = f"{config.dataset['name']}-{config.model['name']}"
        model = fine_tuned(build, dataset, recipe, device, name) if recipe else build(None)
        model.network.to(device).eval().requires_grad_(False)
        if not (path := config.target_function):
            return model
        # The function counts as the model's last layer, known like a user's own network.
        code, design = model.code + code_of(path), [model.design, path]
        return replace(model, classes=[name_of(path)], design=design, code=code, output="value")

    own = data if recipe or dataset.header else None
    settings = [config.model, spec.kind, dataset.columns, str(device), own, config.target_function]
    model: Model = once(load_model, *settings)
    # A sample has one label, so a dataset's classes compete.
    output = config.output or model.output or ("softmax" if dataset.classes else None)
    output = output if config.against is None else contrasted(output)
    how = (config.precision, config.batch_size, True, output)
    net: Classifier = once(lambda: Classifier(model.network, *how, function), *settings, how)
    if spec.method.check:
        spec.method.check(net.network)
    responses = once(partial(responses_of, net, model.encoder.shape), *settings, how, "responses")
    return recognised(Job(spec, device, dataset, model, net, model.fingerprint, responses))
