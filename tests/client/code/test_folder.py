"""Which files of a folder are sent, and unpacking them."""

import os
import subprocess
import zlib

import msgpack
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from peerfold import Invalid
from peerfold.client.code import folder as choosing
from peerfold.client.code.bundle import BadBundle, Bundle, File, FileKind, decompress, unpack
from peerfold.client.code.folder import bundle_of
from peerfold.client.submission import read_submission

from support.projects import write
from support.scenario import task


def sent(folder):
    return [file.path for file in bundle_of(folder).files]


def listed_by_git(folder):
    listing = ["git", "-c", "core.excludesFile=", "ls-files", "-z", "--others", "--exclude-standard"]
    return sorted(subprocess.check_output(listing, cwd=folder, text=True).split("\0")[:-1])


@pytest.mark.parametrize("inside", ["", "app"])
def test_what_git_would_leave_out_is_left_out(tmp_path, inside):
    names = ["a.py", "a.log", "keep.log", "top.txt", "build/x.py", "build/keep.log", "data/raw/b.bin", "data/b.txt"]
    files = dict.fromkeys(
        [*names, *(f"app/{name}" for name in names), "app/private", "app/sub/build", "app/\xe9 x"], ""
    )
    files[".gitignore"] = "\ufeff*.log\r\n!keep.log\r\n/top.txt\r\nbuild/\r\n# a.py\r\n**/raw/*.bin\r\n"
    files["app/.gitignore"] = "!a.log\ndata/*\n!data/raw\n"
    write(tmp_path, files)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    write(tmp_path, {".git/info/exclude": "private\n"})
    assert sent(tmp_path / inside) == listed_by_git(tmp_path / inside)


PARTS = st.sampled_from(["a", "b", "c", "a.log", "*", "**", "*.log", "[ab]", "[!a]", "?", "\\c", "c "])
RULES = st.tuples(
    st.sampled_from(["", "", "/", "!", "!/"]),
    st.lists(PARTS, min_size=1, max_size=3).map("/".join),
    st.sampled_from(["", "", "/"]),
).map("".join)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    paths = [f"{top}/{rest}" for top in "ab" for rest in ("c", "a.log", "a/a/c", "a/a.log", "b/b", "b/a/a.log")]
    subprocess.run(["git", "init", "-q", root := write(tmp_path_factory.mktemp("git"), dict.fromkeys(paths, ""))])
    return root


@given(st.lists(RULES, max_size=4), st.lists(RULES, max_size=3))
@example(["**/a/*.log"], ["a/*", "!a/a", "!/b"])
def test_any_rules_leave_out_what_they_do_in_git(repository, outer, inner):
    write(repository, {".gitignore": "\n".join([*outer, "!/.gitignore"]), "a/.gitignore": "\n".join(inner)})
    assert sent(repository) == listed_by_git(repository)


def test_secrets_and_environments_are_never_sent(tmp_path):
    never = [".env", ".env.local", "prod.env", ".envrc", "sub/.env", "sub/.git", ".git/config", "__pycache__/a.pyc"]
    write(tmp_path, dict.fromkeys([*never, "venv/pyvenv.cfg", "venv/lib/a.py", "env.py", "my.env/a.py"], "x"))
    write(tmp_path, {".gitignore": "!.env\n"})
    os.mkfifo(tmp_path / "pipe")
    assert sent(tmp_path) == [".gitignore", "env.py", "my.env/a.py"]


def test_the_hash_follows_names_contents_and_the_right_to_execute_and_nothing_else(tmp_path):
    first, second = (write(tmp_path / name, {"a": "1", "sub/b": "2"}) for name in "xy")
    os.utime(second / "a", (0, 0))
    (second / "a").chmod(0o600)
    (second / "empty").mkdir()
    hashes = [bundle_of(first).hash]
    assert bundle_of(second).hash == hashes[0]
    for edit in (
        lambda: write(first, {"a": "3"}),
        lambda: (first / "a").chmod(0o755),
        lambda: (first / "a").rename(first / "c"),
    ):
        edit()
        hashes.append(bundle_of(first).hash)
    assert len(set(hashes)) == 4


def test_a_folder_comes_back_as_it_was(tmp_path):
    folder = write(tmp_path / "in", {"run.sh": "echo", "sub/data": b"\0\xff"})
    (folder / "run.sh").chmod(0o755)
    (folder / "sub/link").symlink_to("../run.sh")
    bundle = bundle_of(folder)
    (out := tmp_path / "out").mkdir()
    unpack(decompress(bundle.compressed(), bundle.hash), out)
    assert bundle_of(out).hash == bundle.hash
    assert os.access(out / "sub/link", os.X_OK) and (out / "sub/link").is_symlink()


def test_too_much_is_refused_with_the_largest_files(tmp_path, monkeypatch):
    write(tmp_path, {"a.py": "x", "data/weights.pt": "", "model.ckpt": ""})
    os.truncate(tmp_path / "data/weights.pt", 40 << 20)
    os.truncate(tmp_path / "model.ckpt", 21 << 19)
    with pytest.raises(Invalid, match=r"50.6 MiB, and at most 50 MiB .* data/weights.pt \(40 MiB\), model.ckpt \(10.5"):
        bundle_of(tmp_path)
    monkeypatch.setattr(choosing, "MOST_FILES", 4)
    with pytest.raises(Invalid, match="over 4 files, above all in data"):
        bundle_of(write(tmp_path, dict.fromkeys(["data/1", "data/2", "data/3"], "")))


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda folder: (folder / "link").symlink_to("../outside"), "the link .*/link is absolute or leads out"),
        (lambda folder: (folder / "link").symlink_to(folder / "a"), "the link .*/link is absolute or leads out"),
        (lambda folder: (folder / os.fsdecode(b"\xff")).touch(), "is not UTF-8"),
        (lambda folder: write(folder, {".gitignore": "*"}), "has no file to send"),
        (lambda folder: folder.rename(folder.with_name("other")), "there is no folder"),
    ],
)
def test_a_folder_that_cannot_be_sent_says_why(tmp_path, spoil, complaint):
    spoil(folder := write(tmp_path / "project", {"a": ""}))
    with pytest.raises(Invalid, match=complaint):
        bundle_of(folder)


def test_the_folder_is_relative_to_the_job_file_which_is_not_sent_and_nor_is_the_log(tmp_path, monkeypatch):
    job = 'id = "j"\ncode = "."\n[[tasks]]\nname = "t"\ncommand = ["true"]\n'
    logs = dict.fromkeys(["log.db", "log.db-wal", "log.db.code", "log.db.output-shm"], "")
    folder = write(tmp_path / "project", {"job.toml": job, "a.py": "", **logs})
    monkeypatch.chdir(tmp_path)
    submission = read_submission("project/job.toml", "project/log.db")
    assert [file.path for file in submission.bundle.files] == ["a.py"]
    assert submission.describe_code() == f"{folder} (1 file, 0 bytes) as {submission.spec.code[:19]}: a.py"
    as_a_table = read_submission({"id": "j", "code": "project", "tasks": [task()]}, "project/log.db")
    assert [file.path for file in as_a_table.bundle.files] == ["a.py", "job.toml"]


def plain(path):
    return File(path, FileKind.PLAIN, b"written")


def link(path, target):
    return File(path, FileKind.LINK, target.encode())


@pytest.mark.parametrize(
    "files",
    [
        [plain("../outside/file")],
        [plain("a/../../outside/file")],
        [plain("OUTSIDE/file")],
        [plain("a\0b")],
        [link("a", "../outside"), plain("a/file")],
        [link("a", "../outside/file"), plain("a")],
        [link("a", "../outside"), link("a/file", "x")],
        [link("a", "OUTSIDE")],
        [link("a", "../root/b")],
        [link("sub/up", ".."), link("a", "sub/up/../outside")],
    ],
)
def test_unpacking_follows_no_path_or_link_out_of_its_folder(tmp_path, files):
    root, outside = tmp_path / "root", tmp_path / "outside"
    root.mkdir()
    outside.mkdir()
    files = [
        File(path.replace("OUTSIDE", str(outside)), kind, data.replace(b"OUTSIDE", bytes(outside)))
        for path, kind, data in files
    ]
    with pytest.raises((BadBundle, FileExistsError)):
        unpack(Bundle(files, b""), root)
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("packed", [b"", b"\xc1", *map(msgpack.packb, [7, [[1, 0, b""]], [["a", 9, b""]], [["a"]]])])
def test_what_is_no_bundle_or_has_another_hash_is_refused(packed):
    with pytest.raises(BadBundle, match="damaged"):
        decompress(zlib.compress(packed), Bundle([], packed).hash)
    with pytest.raises(BadBundle, match="does not match its hash"):
        decompress(zlib.compress(packed), Bundle.of([plain("a")]).hash)
