"""Joins, groups, windows and filters give DuckDB's rows on tables large enough to be cut up and dealt out."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 70_000


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Visits in two files, of which only the first keeps its text in dictionaries, and the rooms that they are to."""
    folder, random = tmp_path_factory.mktemp("operators"), np.random.default_rng(3)

    def gappy(values, kind=None):
        return pa.array(values, kind, mask=random.random(len(values)) < 0.05)

    visits = pa.table(
        {
            "id": np.arange(ROWS),
            "guest": gappy(random.integers(0, 10**6, ROWS) * 7919),
            "room": gappy(random.integers(-20, 400, ROWS)),
            "town": gappy(random.choice(["Oslo", "Łódź", "", "12", "7", "Llanfairpwllgwyngyll by the sea"], ROWS)),
            "paid": gappy(random.integers(0, 4000, ROWS) / 4),
            "late": gappy(random.random(ROWS) < 0.3),
            "seen": gappy(random.integers(0, 40_000, ROWS) * 60, pa.timestamp("s")),
        }
    )
    (folder / "visits").mkdir()
    pq.write_table(visits[:60_000], folder / "visits/0.parquet", row_group_size=25_000)
    pq.write_table(visits[60_000:], folder / "visits/1.parquet", use_dictionary=False)
    rooms = {
        "key": np.arange(600),
        "room": gappy(random.integers(0, 500, 600)),
        "rate": gappy(random.random(600) * 999),
    }
    pq.write_table(pa.table(rooms), folder / "rooms.parquet")
    return folder


def windows(frame):
    return f"SELECT id, sum(paid) OVER w, avg(room) OVER w, var_pop(paid) OVER w FROM VISITS WINDOW w AS ({frame})"


QUERIES = {
    "few keys": "SELECT town, late, count(*), sum(room), avg(paid), max(town) FROM VISITS GROUP BY ALL",
    "many keys": """SELECT guest, count(*), sum(room), min(town), median(paid), count(DISTINCT late),
        sum(paid) FILTER (WHERE late) FROM VISITS GROUP BY ALL""",
    "many keys with text": "SELECT town, seen, count(*) FROM VISITS WHERE town <> '7' GROUP BY ALL",
    "computed keys": "SELECT upper(town), coalesce(town, '?'), room % 3, count(town) FROM VISITS GROUP BY ALL",
    "keys alone": "SELECT DISTINCT room, town FROM VISITS",
    "extremes": """SELECT room, arg_min(town, id), arg_max(guest, id), arg_max(paid, -id / 2),
        min_by(id, id) FILTER (WHERE late) FROM VISITS GROUP BY ALL""",
    "tests of text": """SELECT id, town, len(town) FROM VISITS
        WHERE (town LIKE '%l%' OR town IS NULL) AND paid > 500 AND town IS DISTINCT FROM 'Oslo'""",
    "a cast of the text that is left": "SELECT id, town::INT FROM VISITS WHERE town IN ('12', '7')",
    **{
        f"{kind} join": f"""SELECT id, town, key, rate FROM VISITS v {kind} JOIN ROOMS r
            ON v.room = r.room AND paid > rate"""
        for kind in ["INNER", "LEFT", "RIGHT", "FULL"]
    },
    "nulls that match": "SELECT key, count(*) FROM ROOMS r JOIN VISITS v ON v.room IS NOT DISTINCT FROM r.room GROUP BY 1",
    "exists": "SELECT id FROM VISITS v WHERE EXISTS (FROM ROOMS r WHERE r.room = v.room AND rate < paid)",
    "not exists": "SELECT id FROM VISITS v WHERE NOT EXISTS (FROM ROOMS r WHERE r.room = v.room AND rate < paid)",
    "exists or": "SELECT id FROM VISITS v WHERE late OR EXISTS (FROM ROOMS r WHERE r.room = v.room)",
    "an empty side": "SELECT id, rate FROM VISITS v LEFT JOIN (FROM ROOMS WHERE key % 2 = 2) r ON v.room = r.room",
    "keys of an outer join": """SELECT count(room), count(v.room), count(r.room), sum(room + 1), sum(v.room + 1)
        FROM VISITS v FULL JOIN ROOMS r USING (room) WHERE room > 5 OR r.room IS NULL""",
    "groups of an outer join": """SELECT room, count(r.room) FROM VISITS v FULL JOIN ROOMS r USING (room)
        FULL JOIN (SELECT DISTINCT room + 150 AS room FROM ROOMS) s USING (room) GROUP BY room""",
    "conditions on an outer join": """SELECT count(*) FILTER (WHERE r.room IS NULL), count(*) FILTER (WHERE room IS NULL),
        count(*) FILTER (WHERE id % 3) FROM VISITS v FULL JOIN ROOMS r USING (room) GROUP BY late""",
    "distinct from": """SELECT id, late IS DISTINCT FROM true AND room > 9, paid > 9 AND late IS NOT DISTINCT FROM NULL OR room > 9,
        NOT late IS DISTINCT FROM false AND room > 9 FROM VISITS""",
    "sets": """SELECT room FROM VISITS WHERE room IN (SELECT DISTINCT room FROM ROOMS) UNION SELECT key FROM ROOMS
        EXCEPT SELECT room FROM VISITS v WHERE EXISTS (SELECT DISTINCT rate FROM ROOMS r WHERE r.key = v.room * 9)""",
    "ranks": """SELECT id, rank() OVER w, dense_rank() OVER w, row_number() OVER (PARTITION BY guest ORDER BY id DESC)
        FROM VISITS WINDOW w AS (PARTITION BY town, late ORDER BY paid DESC)""",
    "a frame of rows": windows("PARTITION BY room ORDER BY id ROWS 3 PRECEDING"),
    "a frame of time": windows("PARTITION BY town ORDER BY seen RANGE INTERVAL 90 MINUTES PRECEDING"),
    "a frame of numbers": windows("ORDER BY room DESC RANGE 2 PRECEDING"),
    "a running frame": windows("PARTITION BY late ORDER BY room"),
    "other windows": """SELECT id, lag(paid) OVER (PARTITION BY lower(town) ORDER BY id), count(*) OVER (PARTITION BY room)
        FROM VISITS WHERE id < 9000""",
}

# DuckDB keeps a semi or an anti join's left side, so it is given these the other way round.
MIRRORED = {"RIGHT SEMI": "SEMI", "RIGHT ANTI": "ANTI"}


def check(forebay, data, tmp_path, ours, theirs, *flags):
    def located(query):
        return query.replace("VISITS", f"'{data}/visits/*.parquet'").replace("ROOMS", f"'{data}/rooms.parquet'")

    def in_order(rows):
        return duckdb.sql("FROM rows ORDER BY ALL").to_arrow_table().columns

    forebay("sql", located(ours), "-o", "out.parquet", *flags)
    found, expected = pq.read_table(tmp_path / "out.parquet"), duckdb.sql(located(theirs)).to_arrow_table()
    assert found.num_rows == expected.num_rows > 0
    for column, right in zip(in_order(found), in_order(expected), strict=True):
        right = right.cast(column.type)
        if pa.types.is_floating(column.type):
            assert column.is_null().equals(right.is_null())
            np.testing.assert_allclose(column.to_numpy(), right.to_numpy(), rtol=1e-9, atol=1e-9)
        else:
            assert column.equals(right)


@pytest.mark.parametrize("name", QUERIES)
def test_the_rows_are_duckdbs(forebay, data, tmp_path, name):
    check(forebay, data, tmp_path, QUERIES[name], QUERIES[name])


@pytest.mark.parametrize("kind", MIRRORED)
def test_a_join_may_keep_only_its_right_side(forebay, data, tmp_path, kind):
    on = "ON v.room = r.room AND paid > rate + 500"
    theirs = f"SELECT key FROM ROOMS r {MIRRORED[kind]} JOIN VISITS v {on}"
    check(forebay, data, tmp_path, f"SELECT key FROM VISITS v {kind} JOIN ROOMS r {on}", theirs)


@pytest.mark.parametrize("name", ["many keys with text", "FULL join", "ranks"])
def test_the_rows_are_the_same_in_little_memory(forebay, data, tmp_path, name):
    check(forebay, data, tmp_path, QUERIES[name], QUERIES[name], "--memory-limit", "4MB")


@pytest.mark.parametrize("limit", ["1GB", "1MB"])
def test_distinct_rows_keep_their_order(forebay, data, tmp_path, limit):
    forebay("sql", f"SELECT DISTINCT guest FROM '{data}/visits'", "-o", "out.parquet", "--memory-limit", limit)
    guests = pq.read_table(data / "visits")["guest"].to_pylist()
    assert pq.read_table(tmp_path / "out.parquet")["guest"].to_pylist() == list(dict.fromkeys(guests))
