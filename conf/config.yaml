# A value such as {default: 8, paper: 500} depends on the scale or on the kind of input
# (picture, text, table). An override replaces all of it: samples=20.
defaults:
  - _self_
  - model: resnet18  # each dataset names its own
  - dataset: demo
  - method: dcapm
  - metric: paper
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

scale: quick  # smoke, quick, published or paper
samples: {default: 8, smoke: 2, published: 24, paper: 500}
seed: 42
target: null  # predicted (in a grid, label), or a class's number or name
against: null  # a second class, whose output is taken from the target's
target_function: null  # or package.module:name, from the model's outputs to one number per input
labels: null  # the model's class for the data's, as in {neg:NEGATIVE}; or numbers, or order
# paper: black, zero embeddings or each feature's minimum. zero: for pictures, the mean colour.
reference: auto  # neutral for texts other than IMDB, mean for your own table, and otherwise paper
output: null  # softmax, sigmoid or value, if the checkpoint or the dataset's classes do not say
pool_size: {default: 200, smoke: 8, paper: 1000}  # training inputs for eg, rfa and lpi

data_dir: ${oc.env:DCAPM_DATA,null}
output_dir: outputs
keep_maps: true  # false stores the rows alone
device: auto
precision: fp32  # or mixed
batch_size: auto
shards: 1  # split the samples into this many parts,
shard: 0  # and run this one

method:
  power: 1.0  # raise any method's map to this power, keeping its sign

hydra:
  job:
    name: dcapm
    chdir: false
  run:
    dir: ${output_dir}/logs/${now:%Y-%m-%d_%H-%M-%S-%f}
  sweep:
    dir: ${output_dir}/logs/${now:%Y-%m-%d_%H-%M-%S-%f}
  callbacks:
    failures:
      _target_: dcapm.cli.failures.ListFailures
