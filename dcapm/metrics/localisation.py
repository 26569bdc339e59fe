"""How much of a map lies where the evidence is known to be: by positive mass, and by rank."""

from dcapm.metrics import Case, Column, column
from dcapm.metrics._removal import both_orders
from dcapm.regions import sides

REVISION = 1
HIGHER_IS_BETTER = True
NEEDS = ("region",)


def score(case: Case) -> dict[str, Column]:
    batch = case.batch
    region, _ = sides(batch)
    values, size = batch.features.signed(case.maps.attribution.double()), region.sum(1)
    mass = values.clamp(min=0) * batch.removable
    # Squaring a map raises its share of the mass, but leaves its strongest features the same.
    strongest = both_orders(case, values)[:, 0] < size[:, None]
    unknown = ("no region is known to speak for the explained class", size == 0)
    nothing = ("the map has no positive value", mass.sum(1) == 0)
    return {
        "localisation": column((mass * region).sum(1) / mass.sum(1), unknown, nothing),
        "localisation_rank": column((strongest & region).sum(1).double() / size, unknown),
    }
