#!/usr/bin/env python3
"""Fuzzes checkpoints, saved models, statements and call arguments through the Python package.

A panic, an abort, or a case that passes the cap on time or memory is a finding; any other error
is not. Each case follows from the options and its number, so `--case` repeats it. Needs Linux and
`pip install ./python cbor2`. Every location is a file in a scratch folder.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import resource
import signal
import struct
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import cbor2
import datafusion_tabpfn

ROOT = Path(__file__).resolve().parents[1]
WEIGHTS, SAVED = ROOT / "engine/fixtures/weights", ROOT / "tests/sql/saved"
MEMORY_BYTES, CASE_SECONDS = 4 << 30, 5
NUMBERS = [0, 1, -1, 2, 3, 17, 255, 65536, 2**20, 2**31 - 1, 2**40, 2**63 - 1, 2**64 - 1]
FLOATS = [0.0, -1.0, 0.5, 1e-300, 1e38, 1e308, float("inf"), float("nan")]
# Options that take one type of value, and awkward values of that type.
VALUES = {
    "seed max_context_rows folds background k rows classes depth max_features horizon step": (
        " ".join(map(str, NUMBERS))
    ),
    "gap step horizon every active": """INTERVAL'0day' INTERVAL'-1day' INTERVAL'1nanosecond'
        INTERVAL'1month' INTERVAL'2147483647month' INTERVAL'2147483647day' INTERVAL'2000000hour'""",
    "quantiles seasons": "[] [0] [1] [2,2] [0.5,0.5] [1e-320] [0.9999999999999999] [1e19] [1e999]",
    "as_of": "'0001-01-01' '1677-09-21' '2024-02-30' '2262-04-12' '9999-12-31' 'é'",
    "features exclude categorical text group time series columns primary_key target": (
        "'id' 'x' 'few' 'day' 'colour' 'flag' 'amount' 'time' [] ['x','x'] ['day','flag']"
    ),
}
WORDS = " ".join(VALUES.values()).split() + "NULL true '' 'f1' {} {'':''} [[1]] t $1 1e308".split()
SETUP = f"""{(SAVED / "tables.sql").read_text()};
    SET tabpfn.estimators = 1; SET tabpfn.weights = '{WEIGHTS}/v3.5.safetensors';
    CREATE TABLE t AS SELECT id, x, few, colour, flag, amount, DATE '2024-01-01' + id::INT AS day
    FROM mixed WHERE id <= 24; CREATE VIEW two AS SELECT * FROM t WHERE id < 3;
    SELECT * FROM tabpfn_relate('shops', primary_key => 'id');
    SELECT * FROM tabpfn_relate('sales', time => 'day', foreign_keys => {{'shop': 'shops'}});
    CREATE MODEL m OPTIONS (target = 'amount') AS SELECT * FROM t"""
FIT = "features exclude categorical text positive seed max_context_rows tune group time gap"
LABELS = "labels(entity => 'shops', events => 'sales', label => 'count(*)'"
# The start of a call, and the options to add.
CALLS = {
    "fit('f', t, target => 'flag'": FIT,
    "predict('m', two": "quantiles point prefix",
    "evaluate(t, target => 'amount', time => 'day'": "folds gap group quantiles",
    "explain('m', two, budget => 16": "background label",
    "neighbors('m', two": "k prefix",
    "embed(t, target => 'flag'": "folds group",
    "forecast(t, time => 'day', target => 'x', horizon => 2": "step seasons series quantiles",
    "forecast(two, time => 'id', target => 'x', horizon => 2": "step seasons max_context_rows",
    "uplift(t, two, target => 'x', treatment => 'flag'": f"treated learner {FIT}",
    "impute(t": "columns exclude categorical max_context_rows",
    "synthetic(features => 2": "rows classes seed",
    "relate('t'": "primary_key time foreign_keys exclude categorical levels",
    LABELS: "horizon",
    f"{LABELS}, horizon => INTERVAL '20 days'": "every filter active as_of via",
    "flatten(visits, entity => 'shops', key => 'shop'": "depth as_of horizon max_features target",
}
STATEMENTS = [
    "CREATE OR REPLACE MODEL f OPTIONS ( target = 'x' , exclude = [ 'id' ] ) AS SELECT 1 x",
    "EXPLAIN DROP MODEL IF EXISTS f ; DROP MODEL IF EXISTS f ; SHOW MODELS",
]


def places(node: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, Any, tuple[Any, ...]]]:
    """Yields each value's parent, key and path. Of a long list, only the ends count."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else []
    for key in keys if isinstance(node, dict) or len(keys) < 9 else (0, len(keys) - 1):
        yield node, key, (*path, key)
        yield from places(node[key], (*path, key))


def mutate(tree: Any, dice: Random) -> str:
    """Changes one value in place, mostly to another of its type, and says which."""
    found = list(places(tree))
    # Each field counts about once, however many list items have it.
    fields = [tuple(step for step in path if isinstance(step, str)) for _, _, path in found]
    counts = Counter(fields)
    [(parent, key, path)] = dice.choices(found, [1 / counts[field] for field in fields])
    old = parent[key]
    options: list[Any] = [None, True, "", [], {}, *NUMBERS[:4]]
    if type(old) in (int, float) and dice.random() < 0.9:
        options = [old + 1, old - 1, old * 2, *(FLOATS if isinstance(old, float) else NUMBERS)]
    elif isinstance(old, list):
        options = [[], old[1:], old[:1], old + old, old[::-1]]
    elif isinstance(old, bool):
        options = [not old]
    parent[key] = dice.choice(options)
    return f"{'.'.join(map(str, path))}: {old!r:.30} to {parent[key]!r:.30}"


def scramble(content: bytes, span: int, dice: Random) -> tuple[bytes, str]:
    """Overwrites a few of the first `span` bytes, or with a negative span of the last."""
    at = int(dice.random() * span) % len(content)
    new = dice.choice([dice.randbytes(1), dice.randbytes(2), b"\0", b"\xff\xff\xff\x7f"])
    return content[:at] + new + content[at + len(new) :], f"bytes at {at} to {new.hex()}"


def unpack(file: Path) -> tuple[dict[str, str], dict[str, Any]]:
    content = file.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    metadata = header.pop("__metadata__")
    for tensor in header.values():
        tensor["bytes"] = content[slice(*(start + at for at in tensor.pop("data_offsets")))]
    return metadata, header


def pack(metadata: dict[str, str], tensors: dict[str, Any]) -> bytes:
    header: dict[str, Any] = {"__metadata__": metadata}
    body = bytearray()
    for name, tensor in tensors.items():
        content = tensor.pop("bytes")
        header[name] = tensor | {"data_offsets": [len(body), len(body) + len(content)]}
        body += content
    text = json.dumps(header, separators=(",", ":")).encode()
    return struct.pack("<Q", len(text)) + text + body


def checkpoint(file: Path, dice: Random) -> tuple[str, list[str]]:
    source = dice.choice(sorted(WEIGHTS.iterdir()))
    if source.suffix == ".ckpt":
        content = source.read_bytes()
        pickle_end = content.index(b"PK\x03\x04", 4)
        content, change = scramble(content, dice.choice([pickle_end, pickle_end, -200]), dice)
    else:
        metadata, tensors = unpack(source)
        configs = {key: json.loads(metadata[key]) for key in ("config", "inference_config")}
        change = mutate(configs, dice)
        content = pack(metadata | {key: json.dumps(new) for key, new in configs.items()}, tensors)
    file.write_bytes(content)
    target = "flag" if "classifier" in source.name else "amount"
    call = f"predict(t, two, target => '{target}', weights => '{file}')"
    return f"{source.name}, {change}", [f"SELECT * FROM tabpfn_{call}"]


def saved(file: Path, dice: Random) -> tuple[str, list[str]]:
    source = dice.choice(sorted(SAVED.glob("*.safetensors")))
    metadata, tensors = unpack(source)
    name = "model" if dice.random() < 0.85 else dice.choice(sorted(tensors))
    tensor = tensors[name]
    if name == "model":
        description = cbor2.loads(tensor["bytes"])
        if description["attachment"] and dice.random() < 0.6:
            plan = json.loads(description["attachment"])
            change, description["attachment"] = mutate(plan, dice), json.dumps(plan)
        else:
            change = mutate(description, dice)
        tensor["bytes"] = cbor2.dumps(description)
        tensor["shape"] = [len(tensor["bytes"])]
    elif len(tensor["shape"]) > 1:
        dice.shuffle(tensor["shape"])
        change = f"shape {tensor['shape']}"
    else:
        tensor["bytes"], change = scramble(tensor["bytes"], 2000, dice)
    content = pack(metadata | {"sha256": "0" * 64}, tensors)
    file.write_bytes(content.replace(b"0" * 64, hashlib.sha256(content).hexdigest().encode(), 1))
    # Naming the weights keeps a location inside the file from ever being opened.
    weights = {"1-regressor": "v3-regressor"}.get(source.stem, "v3.5")
    rows = f"(SELECT * FROM {'visits' if 'related' in source.name else 'mixed'} LIMIT 2)"
    calls = [f"load('s', '{file}', weights => '{WEIGHTS / weights}.safetensors')"]
    calls += [f"{dice.choice([use, 'predict'])}('s', {rows})" for use in ("neighbors", "evaluate")]
    return f"{source.name}, {name}, {change}", [f"SELECT * FROM tabpfn_{call}" for call in calls]


def statement(_: Path, dice: Random) -> tuple[str, list[str]]:
    tokens = dice.choice(STATEMENTS).split()
    for _step in range(dice.randint(1, 3)):
        at, new = dice.randrange(len(tokens)), dice.choice(dice.choice([tokens, WORDS]))
        tokens[at : at + dice.randint(0, 1)] = [new] * dice.choice([0, 1, 1, 1, 300])
    return " ".join(tokens)[:200], [" ".join(tokens)]


def arguments(_: Path, dice: Random) -> tuple[str, list[str]]:
    call, names = dice.choice(list(CALLS.items()))
    for name in dict.fromkeys(dice.choices(names.split(), k=dice.choice([1, 1, 2]))):
        apt = [values.split() for options, values in VALUES.items() if name in options.split()]
        call += f", {name} => {dice.choice(dice.choice([*apt * 5, WORDS]))}"
    return call + ")", [f"SELECT * FROM tabpfn_{call}) LIMIT 9"]


KINDS = {kind.__name__: kind for kind in (checkpoint, saved, statement, arguments)}


def make(args: argparse.Namespace, number: int) -> tuple[str, list[str]]:
    kind = KINDS[args.kinds[number % len(args.kinds)]]
    return kind(Path(f"case-{number}"), Random(f"{args.seed} {number}"))


def work(args: argparse.Namespace, number: Any, last: int, deadline: float) -> None:
    """Runs cases from `number` on, and exits with a status other than 0 at the first finding."""
    os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    session = datafusion_tabpfn.Session(threads=1, memory_limit="500m")
    session.sql(SETUP)
    while number.value <= last and time.time() < deadline:
        signal.setitimer(signal.ITIMER_PROF, CASE_SECONDS)
        signal.alarm(6 * CASE_SECONDS)
        os.ftruncate(2, 0)
        try:
            session.sql("DROP MODEL IF EXISTS s; " + "; ".join(make(args, number.value)[1]))
        except (datafusion_tabpfn.Error, MemoryError) as error:
            if "panicked" in str(error) or "internal fault" in str(error):
                os._exit(1)
        Path(f"case-{number.value}").unlink(missing_ok=True)
        number.value += 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--case", type=int, help="run this case alone")
    args = parser.parse_args()
    first, last = (0, sys.maxsize) if args.case is None else (args.case, args.case)
    context, deadline = multiprocessing.get_context("fork"), time.time() + args.seconds
    number, findings = context.RawValue("q", first), 0
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        while number.value <= last and time.time() < deadline:
            worker = context.Process(target=work, args=(args, number, last, deadline))
            worker.start()
            worker.join()
            if worker.exitcode:
                log = " ".join(Path("log").read_text(errors="replace").split())[:400]
                cause = log or signal.strsignal(abs(worker.exitcode))
                print(f"case {number.value}: {make(args, number.value)[0]}\n  {cause}", flush=True)
                number.value, findings = number.value + 1, findings + 1
    counts = Counter(args.kinds[case % len(args.kinds)] for case in range(first, number.value))
    print(f"{findings} findings in {dict(counts)}")
    return int(findings > 0)


if __name__ == "__main__":
    sys.exit(main())
