"""The tables of docs/quality.md.

    FRESHREC_DATA=/path/to/logs python -m benchmarks.quality [--seeds 3] [--logs A,B] [TABLE...]

The tables are `peers`, `parts`, `sources`, `cost`, `imsr` and `comirec`.
Peers' lists are cached as peer_lists.py describes, and our
own until the code under pipeline/ changes. Times are CPU seconds on one thread.
"""

import argparse

import numpy as np

from benchmarks.candidates import ANY, QUERIES
from benchmarks.categories import GROUPS, recall_by_group
from benchmarks.logs import LOGS, MAIN_LOGS, WINDOWS
from benchmarks.peer_lists import CLASSIC_PEERS, PEERS, TUNED_PEERS, best_variant, variants
from benchmarks.runs import DEFAULT, ours, query_users, recalls, run
from benchmarks.tables import table
from freshrec.pipeline.backtest.split import Predictions
from freshrec.pipeline.evaluation.metrics import mean_interval
from freshrec.pipeline.evaluation.scoring import HORIZONS
from freshrec.pipeline.retrieval.sources import SOURCES

COST_LOGS = ("ml-100k", "movietweetings", "online-retail")
STUDY_LOGS = ("ml-100k", "movietweetings")
CATEGORY_LOGS = (*STUDY_LOGS, "amazon-beauty")
PART_LOGS = CATEGORY_LOGS
PARTS = {
    "The model": ("no-model", ()),
    "The transformer in ComiRec's place": ("comirec-sa", ()),
    "Content": (DEFAULT, ("content",)),
    "Co-visits": (DEFAULT, ("covisits",)),
    "Audiences": (DEFAULT, ("audience",)),
}
"""Each part, with the recipe that lacks it, or the sources and feature groups that are taken out."""
ABLATIONS = {
    "IMSR": "imsr",
    "without detection": "imsr+detect=off",
    "without projection and trimming": "imsr+project=false",
    "without the retainer": "imsr+retain=0",
    "fine-tuning": "finetune",
    "full retraining": "full",
}


def both(log: str, *entries: Predictions) -> str:
    return " / ".join(f"{recalls(log, horizon, *entries).mean():.3f}" for horizon in HORIZONS)


def gains(log: str, entry: Predictions, other: Predictions) -> str:
    return " / ".join(f"{recalls(log, h, entry).mean() / recalls(log, h, other).mean() - 1:+.0%}" for h in HORIZONS)


def seconds(entry: Predictions, metric: str) -> float:
    return sum(version.metrics[metric] for version in entry.versions) / WINDOWS


def against_peers(logs: list[str], seeds: int) -> None:
    rows, main_ratios, missing = [], [], []
    for log in logs:
        default, bare = (
            [ours(log, recipe, seed) for seed in range(seeds if log in MAIN_LOGS else 1)]
            for recipe in (DEFAULT, "no-model")
        )
        entries = {peer: found for peer in PEERS if (found := variants(log, peer))}
        missing += [f"{peer} on {log}" for peer in TUNED_PEERS if peer not in entries]
        for horizon in HORIZONS:
            theirs = {peer: recalls(log, horizon, best_variant(log, horizon, found)) for peer, found in entries.items()}
            classic = max(theirs[peer].mean() for peer in CLASSIC_PEERS if peer in theirs)
            strongest = max(theirs.values(), key=np.mean)
            mine, without = recalls(log, horizon, *default), recalls(log, horizon, *bare).mean()
            lead = mean_interval(mine - strongest, query_users(log, horizon))
            ratios = mine.mean() / np.array([classic, strongest.mean(), without])
            if log in MAIN_LOGS:
                main_ratios.append(ratios)
            rows.append(
                [
                    log,
                    horizon.replace("_", " "),
                    *(f"{theirs[peer].mean():.3f}" if peer in theirs else "" for peer in PEERS),
                    f"{without:.3f}",
                    f"**{mine.mean():.3f}**",
                    f"{ratios[1]:.2f}",
                    f"{lead.low:+.3f} to {lead.high:+.3f}",
                ]
            )
    table(["Log", "Horizon", *PEERS, "No model", "freshrec", "Ratio", "Lead, 95% interval"], rows)
    if main_ratios:
        names = (f"The best of {', '.join(CLASSIC_PEERS)}", "The best of all peers", "The blend without the model")
        means = [
            [name, f"{np.exp(np.log(ratios).mean()):.3f}", str((ratios >= 1.1).sum()), str((ratios < 1).sum())]
            for name, ratios in zip(names, np.transpose(main_ratios), strict=True)
        ]
        table(["Against", f"Geometric mean of {len(main_ratios)} main cases", "Cases ≥ 1.10", "Cases under 1"], means)
    if missing:
        print(f"No lists for {', '.join(missing)}. Run benchmarks.peer_lists with --tune, and then without.\n")


def parts(logs: list[str], _: int) -> None:
    logs = [log for log in logs if log in PART_LOGS]
    rows = [["All, Recall@20", *(both(log, ours(log, DEFAULT)) for log in logs)]]
    for name, (recipe, without) in PARTS.items():
        rows.append([name, *(gains(log, ours(log, DEFAULT), ours(log, recipe, 0, without)) for log in logs)])
    table(["What it adds", *logs], rows)


def sources(logs: list[str], _: int) -> None:
    rows = []
    for log in logs:
        counts = run(log, DEFAULT)[1]
        share = {name: f"{count / counts[QUERIES]:.0%}" for name, count in counts.items()}
        rows.append([log, *(f"{share[name]} ({share[f'only {name}']})" for name in SOURCES), share[ANY]])
    table(["Log", *SOURCES, "All"], rows)


def against_retraining(logs: list[str], _: int) -> None:
    rows = []
    for log in (log for log in logs if log in COST_LOGS):
        fresh, full = ours(log, DEFAULT), ours(log, "full")
        kept = " / ".join(f"{recalls(log, h, fresh).mean() / recalls(log, h, full).mean():.0%}" for h in HORIZONS)
        times = [(seconds(fresh, metric), seconds(full, metric)) for metric in ("training_seconds", "seconds")]
        costs = [f"{a:.2f} against {b:.1f}: 1/{b / a:.1f}" for a, b in times]
        rows.append([log, both(log, fresh), both(log, full), kept, *costs])
    table(["Log", "Refresh", "Full", "Kept", "Training, s", "Whole refresh, s"], rows)


def imsr_against_finetuning(logs: list[str], _: int) -> None:
    rows = []
    for log in (log for log in logs if log in CATEGORY_LOGS):
        for name, recipes in (("blend", (DEFAULT, "finetune")), ("model alone", ("alone", "finetune+alone"))):
            imsr, finetune = (recall_by_group(log, ours(log, recipe)) for recipe in recipes)
            rows.append([log, name, *(f"{a:.3f} ({a / b - 1:+.0%})" for a, b in zip(imsr, finetune, strict=True))])
    table(["Log", "Ranked by", *(group.capitalize() for group in GROUPS)], rows)


def comirec_parts(logs: list[str], _: int) -> None:
    logs = [log for log in logs if log in STUDY_LOGS]
    inputs = {"last 50 events": "", "latest window only": "+history_window={}"}
    rows = [
        [
            name,
            *(
                both(log, ours(log, f"comirec-sa+{recipe}+alone{only.format(LOGS[log].window)}"))
                for log in logs
                for only in inputs.values()
            ),
        ]
        for name, recipe in ABLATIONS.items()
    ]
    table(["ComiRec alone", *(f"{log}, {name}" for log in logs for name in inputs)], rows)


TABLES = {
    "peers": against_peers,
    "parts": parts,
    "sources": sources,
    "cost": against_retraining,
    "imsr": imsr_against_finetuning,
    "comirec": comirec_parts,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--logs", default=",".join(LOGS))
    options = parser.parse_args()
    for chosen in options.tables:
        TABLES[chosen](options.logs.split(","), options.seeds)
