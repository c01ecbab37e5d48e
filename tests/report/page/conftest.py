"""Real browsers, behind one small interface. They start with their background networking off, and resolve no name.

Playwright drives Chromium. It can't drive a stock Firefox, so that is spoken to in WebDriver BiDi.
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from playwright.sync_api import sync_playwright
from websockets.sync.client import connect

CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",  # heeded only with the variable set below
    "app.shield.optoutstudies.enabled": False,
    "nimbus.rollouts.enabled": False,
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "extensions.update.enabled": False,
    "browser.safebrowsing.update.enabled": False,
    "browser.region.update.enabled": False,
    "dom.push.connection.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "ui.primaryPointerCapabilities": 6,  # a mouse, which a headless Firefox otherwise lacks
    "ui.allPointerCapabilities": 6,
}


class Tab:
    """`problems` gathers script errors, console messages, dialogs, and requests for anything but the page's own."""

    def visit(self, address):
        self.home = address.partition("?")[0].partition("#")[0]
        self.goto(address)
        self.settle()
        return self

    def note_request(self, address):
        if not address.startswith((self.home, "data:", "about:")):
            self.problems.append(address)

    def until(self, expression, patience=90):
        deadline = time.monotonic() + patience
        while not (result := self.js(expression)):
            assert time.monotonic() < deadline and not self.problems, (expression, self.problems)
            time.sleep(0.03)
        return result

    def settle(self):
        """Until every plot is drawn."""
        self.js("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done(1))))")
        self.until("document.body.ariaBusy === 'false'")

    def texts(self, selector):
        return self.js(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent)")

    def text(self, selector):
        return " ".join(self.texts(selector))

    def column(self, name):
        """Of the table of trials."""
        return self.texts(f"#table td:nth-child({self.texts('#table th').index(name) + 1})")

    def numbers(self):
        return list(map(int, self.column("trial")))

    def selected(self):
        return sorted(map(int, self.texts("#table tr:has(:checked) td:first-child")))

    def box(self, selector):
        """Scrolls to it."""
        element = f"document.querySelector({json.dumps(selector)})"
        self.js(f"{element}.scrollIntoView({{block: 'center', inline: 'center'}}) && null")
        return self.js(f"{element}.getBoundingClientRect().toJSON()")

    def click(self, selector):
        box = self.box(selector)
        self.press((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))

    def filter(self, query):
        self.click("#filter")
        self.js("document.querySelector('#filter').select()")
        self.type(query)

    def chart(self, plot):
        return f"echarts.getInstanceByDom(document.querySelector('#plot-{plot} .chart'))"

    def series(self, plot):
        """What ECharts was given to draw, by name."""
        return dict(self.js(f"{self.chart(plot)}.getOption().series.map(s => [s.name, s.data])"))

    def pixel(self, plot, point):
        box = self.box(f"#plot-{plot} .chart")
        x, y = self.js(f"{self.chart(plot)}.convertToPixel({{xAxisIndex: 0, yAxisIndex: 0}}, {json.dumps(point)})")
        return box["x"] + x, box["y"] + y

    def tooltip(self, plot, point):
        x, y = self.pixel(plot, point)
        self.move((x + 1, y)), self.move((x, y))
        return self.until(f"document.querySelector('#plot-{plot} .tip')?.innerText")


class ChromiumTab(Tab):
    def __init__(self, browser):
        self.page, self.problems = browser.new_page(viewport={"width": 1280, "height": 800}), []
        for kind in ("pageerror", "dialog", "console"):
            self.page.on(kind, lambda event: self.problems.append(event))
        self.page.on("request", lambda request: self.note_request(request.url))
        self.goto, self.js, self.close = self.page.goto, self.page.evaluate, self.page.close
        self.type = self.page.keyboard.insert_text

    def paste(self):
        self.page.keyboard.press("ControlOrMeta+V")

    def resize(self, width):
        self.page.set_viewport_size({"width": width, "height": 800})

    def move(self, point):
        self.page.mouse.move(*point)

    def press(self, start, end=None):
        self.move(start)
        self.page.mouse.down()
        if end:
            self.page.mouse.move(*end, steps=3)
        self.page.mouse.up()


class FirefoxTab(Tab):
    ids = itertools.count()

    def __init__(self, socket):
        self.socket, self.problems, self.context = socket, [], None
        self.context = self.send("browsingContext.create", type="tab")["context"]
        self.resize(1280)

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": (number := next(self.ids)), "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(120))).get("id") != number:
            event = message["params"]
            if self.context and self.context == event.get("source", event).get("context"):
                self.note_request(event["request"]["url"]) if "request" in event else self.problems.append(event)
        assert message["type"] == "success", message
        return message["result"]

    def goto(self, address):
        self.send("browsingContext.navigate", context=self.context, url=address, wait="complete")

    def js(self, expression):
        source = f"(async () => JSON.stringify(await ({expression}) ?? null))()"
        outcome = self.send("script.evaluate", expression=source, target={"context": self.context}, awaitPromise=True)
        assert outcome["type"] == "success", outcome
        return json.loads(outcome["result"]["value"])

    def resize(self, width):
        self.send("browsingContext.setViewport", context=self.context, viewport={"width": width, "height": 800})

    def act(self, kind, *actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])

    def move(self, point):
        self.act("pointer", {"type": "pointerMove", "x": round(point[0]), "y": round(point[1])})

    def press(self, start, end=None):
        self.move(start)
        self.act("pointer", {"type": "pointerDown", "button": 0})
        if end:
            self.move([(a + b) / 2 for a, b in zip(start, end, strict=True)]), self.move(end)
        self.act("pointer", {"type": "pointerUp", "button": 0})

    def type(self, text):
        self.act("key", *({"type": way, "value": key} for key in text for way in ("keyDown", "keyUp")))

    def paste(self):
        control = "\ue03d" if sys.platform == "darwin" else "\ue009"
        self.act("key", *({"type": way, "value": key} for way in ("keyDown", "keyUp") for key in (control, "v")))

    def close(self):
        self.send("browsingContext.close", context=self.context)


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"This test needs {names[0]} on PATH.")


@pytest.fixture(scope="package")
def chromium():
    path = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        yield lambda: ChromiumTab(browser)


@contextmanager
def firefox_process(profile):
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in FIREFOX_PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    arguments = ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    environment = os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    process = psutil.Popen([program("firefox-esr", "firefox"), *arguments], env=environment, stderr=subprocess.DEVNULL)
    try:
        deadline, file = time.monotonic() + 120, profile / "WebDriverBiDiServer.json"
        while not (file.exists() and file.read_text().strip().endswith("}")):
            assert time.monotonic() < deadline and process.poll() is None, "Firefox did not start"
            time.sleep(0.1)
        yield json.loads(file.read_text())["ws_port"]
    finally:
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


@pytest.fixture(scope="package")
def firefox(tmp_path_factory):
    with (
        firefox_process(tmp_path_factory.mktemp("firefox")) as port,
        connect(f"ws://127.0.0.1:{port}/session", max_size=None, proxy=None, open_timeout=120) as socket,
    ):
        events = ["log.entryAdded", "browsingContext.userPromptOpened", "network.beforeRequestSent"]
        for method, params in [("session.new", {"capabilities": {}}), ("session.subscribe", {"events": events})]:
            socket.send(json.dumps({"id": next(FirefoxTab.ids), "method": method, "params": params}))
            assert json.loads(socket.recv(120))["type"] == "success"
        yield lambda: FirefoxTab(socket)


def opened(new_tab):
    yield (tab := new_tab())
    tab.js("0")  # which hears the last of its events
    tab.close()
    assert not tab.problems


@pytest.fixture(params=["chromium", "firefox"])
def tab(request):
    """In each browser."""
    yield from opened(request.getfixturevalue(request.param))


@pytest.fixture
def chromium_tab(chromium):
    yield from opened(chromium)


@pytest.fixture
def firefox_tab(firefox):
    yield from opened(firefox)


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    """Of a study's report, which is written once."""
    folder, written = tmp_path_factory.mktemp("reports"), {}

    def of(study):
        if study not in written:
            written[study] = study.write_report(folder / f"{len(written)}.html").as_uri()
        return written[study]

    return of
