"""Which dependencies a folder declares, and when two folders can share an environment."""

import pytest

from peerfold.client.code.bundle import File, FileKind
from peerfold.node.code.dependencies import UnreadableDependencies, dependencies_of

PYPROJECT = '[project]\nname = "app"\nversion = "1"\ndependencies = ["numpy"]\n'
LOCK = '[[package]]\nname = "app"\nsource = { editable = "." }\n[[package]]\nname = "x"\nsource = { directory = "x" }\n'


def declared(files):
    """A text that begins with an arrow stands for a link."""
    kinds = {path: FileKind.LINK if text.startswith("->") else FileKind.PLAIN for path, text in files.items()}
    return dependencies_of([File(path, kinds[path], text.removeprefix("->").encode()) for path, text in files.items()])


def test_a_lock_file_counts_before_the_rest():
    files = {"uv.lock": "", "pylock.toml": "", "requirements.txt": "", "pyproject.toml": PYPROJECT}
    for name in list(files):
        assert declared(files).file == name
        del files[name]
    assert declared({"pyproject.toml": "[tool.ruff]", "sub/requirements.txt": "numpy"}) is None


@pytest.mark.parametrize(
    ("files", "edit", "needs_another"),
    [
        ({"pyproject.toml": PYPROJECT}, {"app/main.py": "edited"}, False),
        ({"pyproject.toml": PYPROJECT}, {"pyproject.toml": PYPROJECT.replace('"1"', '"2"') + "[tool.ruff]"}, False),
        ({"pyproject.toml": PYPROJECT}, {"pyproject.toml": PYPROJECT.replace("numpy", "numpy<2")}, True),
        ({"pyproject.toml": PYPROJECT}, {".python-version": "3.13"}, True),
        ({"pyproject.toml": PYPROJECT + '[project.optional-dependencies]\ntests = ["app[x]"]'}, {"tests/a": ""}, False),
        ({"pyproject.toml": PYPROJECT + '[tool.uv.sources]\nnumpy = { path = "fork" }'}, {"fork/a.c": ""}, True),
        ({"pyproject.toml": PYPROJECT, "uv.lock": LOCK}, {"app/main.py": "edited"}, False),
        ({"pyproject.toml": PYPROJECT, "uv.lock": LOCK}, {"x/main.py": "edited"}, True),
        ({"requirements.txt": "data==1.2.*  # see train.py ."}, {"data/a": "", "train.py": ""}, False),
        ({"requirements.txt": "-r req/a.txt", "req/a.txt": "-c b.txt"}, {"req/b.txt": "numpy<2"}, True),
        ({"requirements.txt": "./wheels/a-1.0-py3-none-any.whl"}, {"wheels/a-1.0-py3-none-any.whl": "rebuilt"}, True),
        ({"requirements.txt": "--find-links wheels"}, {"wheels/new.whl": ""}, True),
        ({"requirements.txt": "-r base.pip", "base.pip": "-r c"}, {"c": "numpy"}, True),
        ({"requirements.txt": "->reqs", "reqs": "numpy"}, {"reqs": "numpy<2"}, True),
        ({"pyproject.toml": "->sub/p.toml", "sub/p.toml": PYPROJECT}, {"sub/main.py": "edited"}, False),
        ({"requirements.txt": "-e ."}, {"app/main.py": "edited"}, True),
    ],
)
def test_an_edit_needs_another_environment_only_if_it_changes_what_is_installed(files, edit, needs_another):
    assert (declared(files).key != declared(files | edit).key) == needs_another


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"pyproject.toml": "[project"}, "pyproject.toml is not valid"),
        ({"pyproject.toml": "project = 3"}, "pyproject.toml is not valid"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\nnumpy = '*'"}, "export them to requirements.txt"),
        ({"pyproject.toml": "[tool.poetry]", "poetry.lock": ""}, "export them to requirements.txt"),
    ],
)
def test_dependencies_that_cannot_be_read_are_not_taken_for_none(files, complaint):
    with pytest.raises(UnreadableDependencies, match=complaint):
        declared(files)
