"""Draws the manual's plots."""

from statistics import median

from matplotlib.figure import Figure

from tests.support.programs import ROOT

OURS, THEIRS = "#2563eb", "#94a3b8"
RACES = [
    "Empty handler",
    "Empty batch handler",
    "10 ms of I/O",
    "50 ms of async I/O",
    "Every record fails once",
]


def draw(rows):
    """`rows` maps a row's name to its contestants' units and figures."""
    if all(race in rows for race in RACES):
        _throughput(rows)
    if "lateness" in rows:
        _lateness(rows["lateness"])


def _throughput(rows):
    figure = Figure(figsize=(8, 8), layout="constrained")
    panels = figure.subplots(len(RACES), height_ratios=[len(rows[race]) for race in RACES])
    for panel, race in zip(panels, RACES, strict=True):
        rates = sorted((median(figures), who) for who, (_, figures) in rows[race].items())
        colours = [OURS if who.startswith("Redrive") else THEIRS for _, who in rates]
        bars = panel.barh([who for _, who in rates], [rate for rate, _ in rates], color=colours)
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set_title(f"{race}, records a second", loc="left", fontweight="bold", fontsize=10)
        panel.set(xticks=[], xlim=(0, rates[-1][0] * 1.12), frame_on=False)
        panel.tick_params(length=0)
    _save(figure, "throughput")


def _lateness(contestants):
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    panel = figure.subplots()
    for who, (_, runs) in contestants.items():
        colour = OURS if who == "Redrive" else "#64748b"
        panel.plot(
            [max(ms, 0.1) for ms in runs[0]], [each / 10 for each in range(1001)], label=who, color=colour
        )
    panel.set(xscale="log", xlabel="milliseconds after the due time", ylabel="% of retries that have run")
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(frameon=False, loc="center")
    _save(figure, "lateness")


def _save(figure, name):
    (ROOT / "docs/images").mkdir(exist_ok=True)
    figure.savefig(ROOT / f"docs/images/{name}.png", dpi=110, metadata={"Software": None})
