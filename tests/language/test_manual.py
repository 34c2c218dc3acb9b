import re
import runpy
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_list_of_names_is_current():
    script = runpy.run_path(str(DOCS / "list_names.py"))
    assert script["render"]() == script["PAGE"].read_text(encoding="utf-8"), "run `python docs/list_names.py`"


def test_the_tutorial_runs(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text(encoding="utf-8"), re.DOTALL)
    (script := tmp_path / "tutorial.py").write_text("\n".join(blocks), encoding="utf-8")
    assert "attention" in runpy.run_path(str(script))
