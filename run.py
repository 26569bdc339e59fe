"""Run an experiment from a checkout: `python run.py dataset=flowers method=dcapm`."""

from dcapm.cli import main

if __name__ == "__main__":
    main()
