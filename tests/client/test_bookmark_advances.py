from peerfold.client.data_dir import DataDir
from peerfold.client.recovery import bookmarks
from peerfold.client.recovery.bookmarks import Lineage
from peerfold.client.snapshots import anchor_of
from peerfold.node.bookmarker import Bookmarker
from peerfold.reactions.messages import Identity
from peerfold.scheduler.model.machine import Machine

from support.scenario import Scenario


def test_a_bookmark_moves_on_in_place_and_a_torn_write_leaves_the_one_before(tmp_path):
    cluster, folder, lineage = Scenario(rules=2), DataDir(tmp_path), Lineage("log", None)
    bookmarker = Bookmarker(Identity(Machine("n1", 1), "p", 5000, 2), folder, lineage)

    def mark(step):
        bookmarker.write(step.replica, step.entry)
        return step.entry.offset, anchor_of(step.entry).hex(), tuple(step.replica.members)

    def on_disk():
        [found] = bookmarks.read(folder, lineage)
        return found.offset, found.anchor, found.members

    assert mark(cluster.do("join", node="n1", peers=1)) == on_disk()
    for _ in range(3):
        last = mark(cluster.do("tick"))
        assert on_disk() == last

    [path] = folder.bookmarks.glob("*.advances")
    before = path.read_bytes()
    mark(cluster.do("tick"))
    path.write_bytes(path.read_bytes()[:4116] + before[4116:])
    assert on_disk() == last

    assert mark(cluster.do("join", node="n2", peers=1)) == on_disk()
