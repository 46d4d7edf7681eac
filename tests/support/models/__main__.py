"""Export models: `python -m tests.support.models MODULE FOLDER NAME...`."""

import importlib
import os
import shutil
import sys
import traceback
from pathlib import Path


def main(module, folder, *names):
    os.umask(0o022)
    recipes = importlib.import_module(f"{__package__}.{module}")
    for name in names:
        draft = Path(folder, f".{name}.part")
        shutil.rmtree(draft, ignore_errors=True)
        try:
            getattr(recipes, name)(str(draft / "1"))
        except Exception:  # one bad recipe must not fail the tests of every other model
            traceback.print_exc()
            continue
        for path in draft.rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o644)
        draft.rename(Path(folder, name))


main(*sys.argv[1:])
