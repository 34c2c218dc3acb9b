import runpy
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_list_of_names_is_current():
    script = runpy.run_path(str(DOCS / "list_names.py"))
    assert script["render"]() == script["PAGE"].read_text(encoding="utf-8"), "run `python docs/list_names.py`"
