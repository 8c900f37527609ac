import multiprocessing
import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datafusion_tabpfn as dt
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).parents[2]
PENGUINS = ROOT / "sql" / "penguins.csv"
PREDICT = """SELECT prediction, confidence
             FROM tabpfn_predict(t, t, target => 'species', estimators => 1) ORDER BY 2, 1"""
ENDLESS = """SELECT max(prediction) FROM tabpfn_predict(
                 t, (SELECT t.* FROM t, generate_series(1, 1000000)), target => 'species')"""


@pytest.fixture
def session():
    session = dt.Session()
    session.register("t", PENGUINS)
    return session


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_docs_examples_run(page, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec("\n".join(re.findall(r"```python\n(.*?)```", Path(page).read_text(), re.DOTALL)), {})
    assert "Adelie" in capsys.readouterr().out


def test_every_kind_of_table_gives_the_same_answers(session, tmp_path):
    expected, table = session.sql(PREDICT).to_pylist(), session.sql("SELECT * FROM t")
    frame = table.to_pandas()
    (tmp_path / "it's [1]").mkdir()
    pq.write_table(table, tmp_path / "it's [1]" / "a b.parquet")
    pq.write_table(table, tmp_path / "blob")
    (tmp_path / "link.parquet").symlink_to("blob")
    pl.from_arrow(table).write_parquet(tmp_path / "parts", partition_by="year")
    for source in [
        tmp_path / "link.parquet",
        tmp_path / "parts",
        table,
        table.to_reader(),
        frame,
        frame.sample(frac=1, random_state=0),
        frame.astype({"species": "category", "island": "category"}),
        pl.from_arrow(table),
        pl.from_arrow(table).cast({"species": pl.Categorical}),
        tmp_path / "it's [1]" / "a b.parquet",
        str(tmp_path / "it's [1]"),
    ]:
        session.register("t", source)
        assert session.sql(PREDICT).to_pylist() == expected


def test_only_a_named_index_becomes_a_column(session):
    frame = pd.DataFrame({"id": [7, 8], "x": [1.5, None]}, index=[3, 1])
    for source in (frame, frame.set_index("id"), frame.set_index("id", drop=False)):
        session.register("f", source)
        assert session.sql("SELECT * FROM f").to_pydict() == {"id": [7, 8], "x": [1.5, None]}


def test_tables_go_in_and_out_without_a_copy(session):
    table = pa.table({"x": range(1000)})
    session.register("numbers", table)
    [given], [returned] = table["x"].chunks, session.sql("SELECT x FROM numbers")["x"].chunks
    assert returned.buffers()[1].address == given.buffers()[1].address


def test_pyarrow_can_sort_a_result_by_text(session):
    rows = session.sql("SELECT DISTINCT arrow_cast(island, 'Utf8View') AS island FROM t")
    assert rows.sort_by("island")["island"].to_pylist() == ["Biscoe", "Dream", "Torgersen"]


def test_pyarrow_can_sort_a_result_with_text_inside_other_types(session):
    frame = pl.DataFrame({"x": range(40), "y": ["a", "b"] * 20})
    session.register("f", frame.with_columns(kind=pl.col("y").cast(pl.Categorical)))
    session.sql("SELECT * FROM tabpfn_fit('m', f, target => 'y', estimators => 1)")
    for query in (
        "SELECT * FROM tabpfn_predict('m', f, probabilities => true)",
        "SELECT * FROM tabpfn_neighbors('m', f, k => 1)",
        "SELECT x, array_agg(y) FROM f GROUP BY x",
    ):
        assert session.sql(query).sort_by("x").to_pandas()["x"].tolist() == list(range(40))


def test_a_script_runs_whole_and_returns_its_last_result(session):
    rows = session.sql("""
        SELECT * FROM tabpfn_fit('m', t, target => 'species', estimators => 1);
        SELECT model FROM tabpfn_models()""")
    assert rows.to_pylist() == [{"model": "m"}]
    assert session.sql("SELECT species FROM t WHERE false").column_names == ["species"]


def test_parameters_stay_values_in_queries_and_fits(session):
    text = "'; DROP TABLE t; --"
    assert session.sql("SELECT $x AS x", {"x": text}).to_pylist() == [{"x": text}]
    rows = "(SELECT * FROM t WHERE year = $year)"
    session.sql(f"CREATE TABLE c AS SELECT * FROM {rows}", {"year": 2007})
    fit = session.sql(f"SELECT * FROM tabpfn_fit('m', {rows}, target => 'species')", {"year": 2007})
    assert fit["rows"].to_pylist() == [session.sql("SELECT * FROM c").num_rows] == [110]


def test_parameters_keep_pandas_values(session):
    instant = pd.Timestamp("2024-01-01 00:00:00.000000001", tz="UTC")
    rows = session.sql(
        """PREPARE own(INT) AS SELECT $1;
           SELECT CAST($1 AS BIGINT) % 1000 AS nanos, $2 IS NULL AND $3 IS NULL AS missing""",
        [instant, pd.NA, pd.NaT],
    )
    assert rows.to_pylist() == [{"nanos": 1, "missing": True}]


def test_mistakes_raise_ordinary_exceptions(session):
    with pytest.raises(dt.Error, match="there is no model 'm'"):
        session.sql("SELECT * FROM tabpfn_predict('m', t)")
    with pytest.raises(dt.Error, match="missing.parquet"):
        session.register("t", "missing.parquet")
    with pytest.raises(dt.Error, match="an expression has more than 20000 tokens"):
        session.sql("SELECT 1" + "+1" * 300_000)
    with pytest.raises(TypeError, match="cannot register a list"):
        session.register("t", [1])
    with pytest.raises(ValueError, match="memory_limit"):
        dt.Session(memory_limit="plenty")
    with pytest.raises(ValueError, match="already computes"):
        dt.Session(threads=997)
    small = dt.Session(memory_limit="100k")
    small.register("t", PENGUINS)
    with pytest.raises(MemoryError, match="allow more memory"):
        small.sql(PREDICT)
    assert session.sql("SELECT * FROM t").num_rows == 344


def test_ctrl_c_stops_the_work_and_the_session_goes_on(session):
    # The timer's thread needs the GIL to send the signal.
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        session.sql(ENDLESS)
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.2)
        if time.process_time() - before < 0.01:
            break
    else:
        pytest.fail("the work goes on")
    assert session.sql(PREDICT).num_rows == 344


def test_threads_share_a_session(session):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(session.sql, [PREDICT] * 4)) == [session.sql(PREDICT)] * 4


def test_a_forked_process_is_refused_and_does_not_hang(session):
    def child():
        with pytest.raises(dt.Error, match="spawn"):
            session.sql("SELECT 1")

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
