"""What the dashboard shows of logs that were written beforehand."""

import json
import re

import pytest
from playwright.sync_api import expect

from peerfold.replica.slot import Slot

from support import unrest
from support.in_process import shown
from support.scenario import task
from support.serving import fetch
from support.shown import SMALL, Recorder, fall_ill, showing, twelve_hours

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pool")


@pytest.fixture(scope="module")
def pool(folder):
    with twelve_hours().served(folder) as url:
        yield url


def row(page, panel, text):
    return page.locator(f"#{panel} tbody tr", has_text=text)


def fact(page, name):
    return page.locator("dl > div", has=page.get_by_text(name, exact=True)).locator("dd")


def go_to(page, moment):
    page.get_by_label("Moment").fill(moment)
    page.keyboard.press("Enter")


def test_the_overview_begins_with_what_is_wrong(page, pool, keep):
    page.goto(pool)
    expect(page.locator("#freshness")).to_contain_text("End of the recording")
    expect(page.locator("#freshness")).not_to_contain_text("Digests")
    expect(page.locator("#trouble tbody .badge")).to_have_text(["halted", "crashing", "unhealthy"])
    expect(row(page, "trouble", "crashing")).to_contain_text(
        re.compile(r"crawl/fetch/7n\d+it exited with status 3, which makes 4 crashes in a row")
    )
    expect(row(page, "losses", "n3 was evicted")).to_contain_text(re.compile(r"03:15:00 UTC.*kv/shard/2 went to n\d"))
    expect(page.locator("#jobs tbody .badge").first).to_have_text("halted")
    expect(page.locator("#totals")).to_contain_text("62 of 64workers ready")
    expect(row(page, "jobs", "sweep")).to_contain_text("0 of 5000 items succeeded")
    expect(row(page, "jobs", "nightly")).to_contain_text("next run due 2026-03-19 00:00:00 UTC (in 12h)")
    expect(page.locator("#nodes strong")).to_have_text([f"n{number}" for number in range(1, 13) if number != 3])
    keep("dashboard")

    page.locator("#nodes").get_by_role("link", name="n12").scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    page.locator("#nodes").get_by_role("link", name="n12").click()
    expect(page.locator("#workers")).to_contain_text("kv/shard/11")
    page.go_back()
    page.wait_for_function("(wanted) => wanted > 0 && scrollY === wanted", arg=scrolled)


def test_who_had_a_shard_at_a_time_is_an_address_that_can_be_reloaded_and_left_by_back(page, pool, keep):
    page.goto(pool)
    page.get_by_label("Find a job, node or slot").fill("kv/shard/2")
    page.keyboard.press("Enter")
    expect(fact(page, "Held by")).to_have_text(re.compile(r"n(?!3)"))
    go_to(page, "2026-03-18T04:12+01:00")
    for _ in range(2):
        expect(fact(page, "Held by")).to_have_text("n3")
        expect(page.locator("#slot")).to_contain_text("Whether its worker ran is unknown: n3 was last heard at")
        expect(page.locator("#freshness")).to_contain_text("Past2026-03-18 03:12:00 UTC")
        assert page.url.endswith("kv/shard/2&at=2026-03-18T03:12:00Z")
        keep("slot")
        page.reload()
    page.go_back()
    expect(page.get_by_label("Moment")).to_have_value("")
    row(page, "events", "evict n3").get_by_role("link", name="03:15:00").click()
    expect(fact(page, "Held by")).to_have_text("no node")
    page.get_by_label("Previous event").click()
    expect(fact(page, "Held by")).to_have_text("n3")
    page.get_by_label("Next event").click()
    expect(fact(page, "Held by")).to_have_text("no node")

    # The second click comes before the first has been answered.
    third_latest = page.locator("#events [data-heading=Offset]").nth(2).text_content()
    page.get_by_label("Previous event").evaluate("(button) => { button.click(); button.click(); }")
    page.wait_for_url(f"**at={third_latest}")

    go_to(page, "2026-03-18 03:12")
    expect(page.get_by_role("alert")).to_contain_text("names no time zone")
    expect(page.locator("#slot")).to_be_hidden()
    go_to(page, "2h")
    page.wait_for_url(re.compile(r"at=\d{4}-"))
    expect(page.get_by_role("alert")).to_be_empty()


def test_a_waiting_job_says_what_it_wants_what_would_help_and_when_it_may_start(page, pool, folder, keep):
    page.goto(f"{pool}?job=depth")
    explained = shown("explain", "depth", "--log", folder / "pool.jsonl")
    assert "job segment ended" in explained["would_start_if"]
    expect(page.locator("#prospects li")).to_have_text(
        [f"It would start if {each}." for each in explained["would_start_if"]]
    )
    expect(page.locator("#tasks")).to_contain_text("wants 8 workers, each with 2 cpu, 1 gpu, 8Gi memory")
    expect(page.locator("#job")).to_contain_text(explained["reason"])
    expect(fact(page, "Estimated start")).to_have_text("2026-03-18 14:00:00 UTC (in 2h)")
    keep("waiting")

    page.goto(f"{pool}?job=kv")
    expect(page.locator("#revisions tbody tr").first).to_contain_text('tasks.shard.env.VERSION: "1" → "2"')
    page.get_by_label("Filter slots and endpoints").fill("starting")
    expect(page.locator("#slots tbody a").first).to_have_text("shard/0")
    expect(page.locator("#slots tbody tr")).to_have_count(1)
    keep("job")


def test_queues_and_reservations_are_as_the_commands_print_them_and_charted_by_resource(page, pool, folder, keep):
    page.goto(f"{pool}?page=queues")
    expect(row(page, "queues", "root.speech")).to_contain_text(re.compile("cpu20 used, 24 guaranteed.*gpu8 used"))
    expect(row(page, "queues", "root.vision")).to_contain_text("20 used, 16 guaranteed, 24 at most")
    expect(page.locator("#usage figure", has_text="gpu: up to 28 used").locator("li")).to_have_text(
        ["root.speech", "root.vision"]
    )
    keep("queues")
    page.get_by_role("link", name="1h", exact=True).click()
    expect(page.locator("#usage time").first).to_have_text("2026-03-18 11:00:00 UTC")

    [chart] = (
        each for each in json.loads(fetch(f"{pool}api/usage?period=24h")[1])["charts"] if each["resource"] == "gpu"
    )
    lengths = [end - start for start, end in zip(chart["edges"], chart["edges"][1:], strict=False)]
    hours = {each["name"]: sum(map(float.__mul__, each["values"], lengths)) / 3.6e9 for each in chart["series"]}
    used = shown("usage", "--by", "queue", "--log", folder / "pool.jsonl")["rows"]
    assert hours == {each["queue"]: each["hours"]["gpu"] for each in used if each["hours"]["gpu"]}

    page.get_by_role("link", name="Reservations").click()
    expect(row(page, "reservations", "release").locator("td:last-child > div")).to_have_text(
        [
            "2026-03-18 16:00:00 UTC to 2026-03-18 18:00:00 UTC: 1 gpu, 1 peer",
            "2026-03-18 18:00:00 UTC to 2026-03-18 20:00:00 UTC: 4 gpu, 4 peers",
        ]
    )
    expect(row(page, "reservations", "daily")).to_contain_text("planned1d2026-03-18 22:00:00 UTC (in 10h)")
    expect(page.locator("figcaption")).to_have_text(["gpu: up to 4 reserved, of 32", "peers: up to 4 reserved, of 132"])
    keep("reservations")


@pytest.mark.slow
def test_trouble_among_many_jobs_is_not_crowded_out(page, tmp_path):
    pool = Recorder()
    pool.join("n1", 140, rules=2)
    for number in range(120):
        pool.do("submit", job={"id": f"job{number}", "tasks": [task(peers=1)]})
    pool.run("zoo", task(peers=10))
    pool.run("wide", task(peers=12, min_available=5))
    fall_ill(pool, Slot("job119", "t", 0))
    for number in range(10):
        pool.do(
            "release",
            node="n1",
            slots=[
                {
                    "job": "zoo",
                    "task": "t",
                    "slot": number,
                    "exit": -9,
                    "token": pool.replica.claims["zoo", "t", number].token,
                }
            ],
        )
    with pool.served(tmp_path) as url:
        page.goto(url)
        expect(page.locator("#trouble tbody .badge")).to_have_text(["crashing"] * 4 + ["unhealthy"] + ["unplaced"] * 2)
        expect(row(page, "trouble", "zoo/t/0")).to_contain_text("killed by signal 9")
        expect(row(page, "trouble", "and 7 more slots")).to_be_visible()
        expect(page.locator("#totals")).to_contain_text("129 of 142workers ready")
        expect(page.locator("#jobs tbody a")).to_have_text(["zoo", "job119", "wide", *(f"job{n}" for n in range(7))])
        page.get_by_role("link", name="All 122").click()
        page.get_by_role("link", name="Next", exact=True).click()
        expect(page.locator("#jobs tbody a").last).to_have_text("job118")


def test_a_worker_that_is_ready_between_its_crashes_is_trouble_until_it_has_run_for_a_while(tmp_path):
    pool = Recorder()
    pool.join("n1", 1, rules=2)
    pool.run("flaky", task(peers=1))
    pool.crash(Slot("flaky", "t", 0), times=2, status=1)
    pool.hung.clear()
    pool.settle()
    just_ready = pool.replica.offset
    pool.at(1).do("tick")
    with pool.served(tmp_path) as url:
        counts = [json.loads(fetch(f"{url}api/trouble?{when}")[1])["total"] for when in (f"offset={just_ready}", "")]
    assert counts == [1, 0]


def test_an_unhealthy_worker_is_shown_with_the_message_of_its_check(tmp_path):
    pool, why = Recorder(), "failed its check: GET /up answered 500"
    pool.join("n1", 2, rules=2)
    pool.run("web", task(peers=2))
    for number, said in enumerate([{"why": why}, {}]):
        token = pool.replica.claims[Slot("web", "t", number)].token
        report = {"job": "web", "task": "t", "slot": number, "token": token, **said}
        pool.do("unready", node="n1", process=pool.replica.members["n1"].process, slots=[report])
    with pool.served(tmp_path) as url:
        of_cluster = json.loads(fetch(f"{url}api/trouble")[1])["rows"]
        of_job = json.loads(fetch(f"{url}api/job?job=web")[1])["troubles"]
    assert of_job == of_cluster
    assert [each["text"] for each in of_job] == [
        f"it was ready, and then {why}",
        "it was ready, and no longer is; its history says why",
    ]


def test_a_claim_has_a_certainty_at_any_given_offset_even_the_last(tmp_path):
    pool = Recorder()
    pool.join("n1", 1, rules=2)
    pool.run("web", task(peers=1))
    with pool.served(tmp_path) as url:
        present = json.loads(fetch(f"{url}api/slot?slot=web/t/0")[1])
        last = json.loads(fetch(f"{url}api/slot?slot=web/t/0&offset={pool.replica.offset}")[1])
    assert "certainty" not in present and "certainty" in last


def test_a_held_node_a_stuck_drain_and_a_cluster_without_nodes_are_trouble(tmp_path):
    pool, moments = Recorder(), []
    for name in "n1", "n2", "n3":
        pool.join(name, 4, rules=2)
    pool.run("web", task(peers=3, env={"VERSION": "1"}))
    pool.do("hold", node="n3", duration="1m")
    moments.append(pool.leave("n3").entry.offset)
    moments.append(pool.at(1).do("tick").entry.offset)
    pool.hung.append(Slot("web", "t", 0))
    pool.run("web", task(peers=3, env={"VERSION": "2"}))
    pool.at(2).do("tick")
    moments.append(pool.do("drain", node="n2").entry.offset)
    pool.leave("n1")
    moments.append(pool.leave("n2").entry.offset)
    with pool.served(tmp_path) as url:
        rows = [json.loads(fetch(f"{url}api/trouble?offset={offset}")[1])["rows"] for offset in moments]
        losses = json.loads(fetch(f"{url}api/losses")[1])["losses"]
    assert [[(each["kind"], each["job"], each["node"]) for each in found] for found in rows] == [
        [("absent", None, "n3"), ("absent", "web", "n3")],
        [],
        [("halted", "web", None), ("unhealthy", "web", "n1"), ("stuck", None, "n2")],
        [("no nodes", None, None), ("halted", "web", None), ("stopped", "web", None)],
    ]
    assert [f"{each['node']} {each['how']}" for each in losses] == ["n1 left", "n3 did not return from its hold"]


LONG = "ip-10-128-14-201.eu-central-1.compute.internal.example-corporation"
STAGES = ["read", "parse", "enrich", "deduplicate", "aggregate", "store"]

OUT_OF_VIEW = """() => [...document.querySelectorAll("header *, main *")]
  .filter((each) => !each.closest("svg") && each.checkVisibility())
  .filter((each) => each.getBoundingClientRect().right > innerWidth
    || (each.tagName !== "INPUT" && !each.matches(".meter, .meter *") && each.scrollWidth > each.clientWidth + 1))
  .map((each) => each.outerHTML.slice(0, 120))"""
LEAST_CONTRAST = """() => {
  const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const lightness = (...layers) => {
    for (const layer of layers) { pen.fillStyle = layer; pen.fillRect(0, 0, 1, 1); }
    const linear = (value) => (value <= 10 ? value / 3294 : ((value + 14.025) / 269.025) ** 2.4);
    const [red, green, blue] = [...pen.getImageData(0, 0, 1, 1).data].map(linear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const behind = (each) => (each ? [...behind(each.parentElement), getComputedStyle(each).backgroundColor] : []);
  const texts = [...document.querySelectorAll("a, .badge, .dim, td, h1")].filter((each) => each.textContent);
  return Math.min(...texts.map((each) => {
    const ratio = lightness(getComputedStyle(each).color) / lightness(...behind(each));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.mark.slow
def test_long_names_and_forty_queues_can_be_read_on_a_phone_in_the_dark_and_by_keyboard(page, tmp_path, keep):
    pool, job = Recorder(), f"clickstream-sessionisation-{'x' * 60}"
    pool.do("configure", queues=[{"name": f"root.team{number}", "guaranteed": {"cpu": 1}} for number in range(40)])
    for name in f"{LONG}-1", f"{LONG}-2":
        pool.join(name, 8, resources={"cpu": 20, "memory": "64Gi"}, rules=2)
    names = [f"the-stage-that-does-{each}" for each in STAGES]
    stages = (task(name, peers=1, resources=SMALL, after=names[:index][-1:]) for index, name in enumerate(names))
    pool.run(job, *stages, queue="root.team39")
    pool.at(1).run(f"{job}-2", task(peers=99), queue="root.team2")
    pages = {"": "#nodes li", f"job={job}": "#events td", f"node={LONG}-2": "#events td", "page=queues": "#usage svg"}
    with pool.served(tmp_path) as url:
        for width, scheme in (375, "dark"), (920, "light"):
            page.set_viewport_size({"width": width, "height": 700})
            page.emulate_media(color_scheme=scheme)
            for number, (address, last_part) in enumerate(pages.items()):
                page.goto(f"{url}?{address}")
                expect(page.locator(last_part).first).to_be_visible()
                expect(page.locator("[aria-busy=true]")).to_have_count(0)
                keep(f"narrow-{width}-{number}")
                assert page.evaluate(OUT_OF_VIEW) == []
                assert page.evaluate(LEAST_CONTRAST) >= 4.5
        expect(page.locator("#queues tbody a")).to_contain_text([f"root.team{number}" for number in range(40)])

        page.get_by_label("Filter all queues").focus()
        page.keyboard.type("team39")
        expect(page.locator("#queues tbody tr")).to_have_count(1)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("#jobs tbody a")).to_have_text([job])
        for key in "Tab", "Tab", "Enter":
            page.keyboard.press(key)
        expect(page.locator("#tasks strong")).to_have_text(names)
        expect(page.locator("#tasks li").last).to_contain_text(f"after {names[-2]}")


@pytest.mark.slow
def test_a_job_or_a_node_is_found_among_a_thousand_nodes(page, tmp_path, keep):
    joins = [{"command": "join", "node": f"n{number}", "peers": 10} for number in range(1000)]
    jobs = [{"command": "submit", "job": {"id": f"job{number}", "tasks": [task(peers=25)]}} for number in range(400)]
    with showing(tmp_path, joins + jobs) as url:
        page.goto(url)
        expect(page.locator("#totals")).to_contain_text("1,000nodes")
        keep("thousand")
        page.get_by_label("Find a job, node or slot").fill("job399")
        page.keyboard.press("Enter")
        page.locator("#jobs").get_by_role("link", name="job399", exact=True).click()
        expect(page.locator("#slots tbody tr")).to_have_count(25)
        page.locator("#slots tbody tr").last.get_by_role("link").last.click()
        expect(page.locator("#workers tbody tr")).to_have_count(10)
        expect(page.locator("#workers")).to_contain_text("job399/t/24")


def test_a_step_back_shows_that_it_is_loading_and_a_cluster_that_is_not_at_rest_says_so(page, tmp_path):
    with showing(tmp_path, [unrest.FIRST, *unrest.JOINS[:2], unrest.SUBMIT]) as url:
        page.goto(url)
        expect(page.get_by_text("not at rest")).to_be_visible()
        held = []
        page.route("**/api/totals?*", lambda route: held.append(route))
        with page.expect_request("**/api/totals?*"):
            go_to(page, "2")
        expect(page.get_by_role("status")).to_have_text("Loading…")
        expect(page.locator("#totals > div")).to_have_css("opacity", "0.3")
        held[0].continue_()
        expect(page.get_by_text("not at rest")).to_be_hidden()
        expect(page.get_by_role("status")).to_be_empty()
