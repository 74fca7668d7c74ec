import argparse
import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import fleet, job

FOLDER = Path(__file__).resolve().parents[1] / "charts/oarlock/files/dashboards"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dashboards", description="Write the chart's dashboards.")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    checks = parser.parse_args().check
    for dashboard in (fleet.build(), job.build()):
        path = FOLDER / f"{dashboard.uid}.json"
        text = JSONEncoder(indent=1, sort_keys=True).encode(dashboard) + "\n"
        if not checks:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path.name} is stale: run `make generate`")


main()
