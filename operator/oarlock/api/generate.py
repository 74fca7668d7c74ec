"""Writes the files that follow from the models. Run it in the repository's root."""

import argparse
import json
import sys
from pathlib import Path

import yaml

from oarlock.api import crd, editor_schema, reference, size_policy
from oarlock.api.base import Json


def _manifest(definition: Json) -> str:
    # Through JSON, so that YAML finds no shared object to write as an alias.
    text = yaml.safe_dump(json.loads(json.dumps(definition)), sort_keys=False, width=120)
    return f"# Written by `make generate` from operator/oarlock/api.\n{text}"


def generated_files() -> dict[Path, str]:
    jobs, quarantines = _manifest(crd.definition()), _manifest(crd.quarantine_definition())
    size = "---\n".join(map(_manifest, size_policy.policy_and_binding()))
    return {
        Path("crds/spec-size.yaml"): size,
        Path("crds/trainingjobs.yaml"): jobs,
        Path("crds/nodequarantines.yaml"): quarantines,
        Path("charts/oarlock/files/crd.yaml"): f"{jobs}---\n{quarantines}---\n{size}",
        Path("operator/oarlock/client/manifests/schema.json"): json.dumps(crd.job_schema(), indent=1) + "\n",
        Path("docs/reference.md"): reference.page(),
        Path("schemas/trainingjob.json"): editor_schema.text(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    check = parser.parse_args().check
    stale = {path: text for path, text in generated_files().items() if not path.exists() or path.read_text() != text}
    if check and stale:
        sys.exit(f"stale: {', '.join(map(str, stale))}. Run `make generate`.")
    for path, text in stale.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        print(f"wrote {path}")


if __name__ == "__main__":
    main()
