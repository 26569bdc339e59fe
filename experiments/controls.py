"""Do the metrics tell real methods from the controls? `python -m experiments.controls`"""

from . import by_sample, cell, rows_of


def main() -> None:
    methods = ["random", "centre", "dcapm", "fullgrad", "gradcam"]
    sweep = ("dataset=imagenet", "model=resnet18", f"method={','.join(methods)}", "metric=diffid")
    diffid = by_sample(rows_of("controls", *sweep, "samples=50"), "method", "diffid")
    print(
        "| Method | DiffID [95% interval] | Less the centre prior's, paired |\n| --- | --- | --- |"
    )
    for method in methods:
        lead = "" if method == "centre" else cell(diffid[method] - diffid["centre"])
        print(f"| `{method}` | {cell(diffid[method])} | {lead} |")


if __name__ == "__main__":
    main()
