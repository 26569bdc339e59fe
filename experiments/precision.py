"""Does mixed precision change DCAPM's results? `python -m experiments.precision`"""

from . import by_sample, cell, rows_of


def main() -> None:
    sweep = ("dataset=imagenet", "model=resnet18", "method=dcapm", "metric=[diffid,entropy]")
    rows = rows_of("precision", *sweep, "precision=fp32,mixed", "samples=100")
    print(
        "| Mean | fp32 | mixed | Change | Paired difference [95% interval] |\n" + "| --- " * 5 + "|"
    )
    for value in ("diffid", "entropy", "steps"):
        table = by_sample(rows, "precision", value).dropna()
        exact, mixed = table["fp32"].mean(), table["mixed"].mean()
        difference = cell(table["mixed"] - table["fp32"])
        print(f"| {value} | {exact:.4g} | {mixed:.4g} | {mixed / exact - 1:+.1%} | {difference} |")


if __name__ == "__main__":
    main()
