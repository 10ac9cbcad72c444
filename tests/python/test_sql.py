"""`forebay sql` gives DuckDB's answers to queries as people write them for DuckDB."""

import datetime
import decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import forebay as fb

ROWS = 9000


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Card payments of 1969 to 1972 in three files, and a small table with awkward names and gaps."""
    folder = tmp_path_factory.mktemp("sql")
    random = np.random.default_rng(0)
    payments = pa.table(
        {
            "ts": pa.array(random.integers(-365 * 86_400, 3 * 365 * 86_400, ROWS), pa.timestamp("s")),
            "id": np.arange(ROWS),
            "state": random.choice(["Texas", "Ohio", "New York", "Utah"], ROWS),
            "amount": random.gamma(6.0, 11.0, ROWS).round(6),
            "category": random.choice(["Restaurant", "Gas Station", "Bar"], ROWS),
        }
    )
    (folder / "tx").mkdir()
    for part in range(3):
        pyarrow.csv.write_csv(payments.slice(part * ROWS // 3, ROWS // 3), folder / f"tx/{part}.csv")
    pq.write_table(payments, folder / "tx.parquet")
    (folder / "shops.csv").write_text(
        "State,Shop Name,Staff,rating.avg,Opened\n"
        "Texas,Café Olé,7,4.5,2020-02-29\nOhio,B & B 24,,3.5,1999-12-31\nOhio,,-3,,\nMaine,Dock 9,0,2.25,2024-01-07\n"
    )
    return folder


def plain(value):
    if isinstance(value, decimal.Decimal | float):
        return pytest.approx(float(value), rel=1e-11)
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=None)
    return value


@pytest.fixture
def agrees(forebay, data, tmp_path):
    def check(query):
        query = (
            query.replace("TX", f"'{data}/tx/*.csv'").replace("SHOPS", f"'{data}/shops.csv'").replace("@", str(data))
        )
        forebay("sql", query, "-o", "out.parquet")
        table = pq.read_table(tmp_path / "out.parquet")
        peer = duckdb.connect()
        peer.sql("SET error_on_division_by_zero = false")
        expected = [[plain(value) for value in row] for row in peer.sql(query).fetchall()]
        assert expected, "the query must have rows"
        assert [list(row) for row in zip(*(column.to_pylist() for column in table.columns), strict=True)] == expected
        return table

    return check


def test_restaurants_in_texas_in_1970(agrees):
    agrees("SELECT sum(amount) FROM TX WHERE category = 'Restaurant' AND state = 'Texas' AND year(ts) = 1970")


def test_gas_stations_in_ohio_in_1971(agrees):
    agrees("SELECT stddev(amount) FROM TX WHERE category = 'Gas Station' AND state = 'Ohio' AND year(ts) = 1971")


QUERIES = {
    "the benchmark": """select state, year(ts) y, count(*), avg(amount) from TX
        where not (month(ts) = 2 and day(ts) = 29) group by all order by all""",
    "parts of times": """SELECT year(ts), quarter(ts), month(ts), day(ts), hour(ts), minute(ts), second(ts), week(ts),
        isoyear(ts), dayofweek(ts), isodow(ts), dayofyear(ts), epoch(ts), dayname(ts), monthname(ts), last_day(ts),
        date_add(ts, INTERVAL 1 DAY), date(ts), date_trunc('month', ts)::DATE, extract(year FROM ts)
        FROM TX LIMIT 500""",
    "parts of dates": "SELECT year(Opened), weekday(Opened), last_day(Opened), Opened + 1 FROM SHOPS",
    "patterns of times": """SELECT strftime(ts, '%d %B %Y %H:%M:%S.%f'), strftime('%-d/%m', ts),
        strptime(strftime(ts, '%d/%m/%Y'), '%d/%m/%Y'), try_strptime(state, '%Y') FROM TX LIMIT 50""",
    "distances in time": "SELECT "
    + ", ".join(
        f"date_diff('{unit}', ts, TIMESTAMP '1971-06-15 12:30:30')"
        for unit in ["year", "quarter", "month", "week", "days", "hour", "minute", "second"]
    )
    + " FROM TX WHERE year(ts) > 1969 LIMIT 200",
    "ranges of time": """SELECT count(*) FROM TX
        WHERE ts >= '1970-03-01' AND ts < DATE '1970-03-01' + INTERVAL 2 MONTH AND ts::DATE <> '1970-04-01'""",
    "division": """SELECT Staff / 2, Staff // 2, Staff % 2, 7 // Staff, 7 % Staff, "rating.avg"::INT,
        CAST(-1.7 AS BIGINT), round("rating.avg", 1), sign(Staff), pow(2, 3) FROM SHOPS""",
    "a share of rows": "SELECT count_if(amount > 50) / count(*), count() FROM TX",
    "text": r"""SELECT len("Shop Name"), length("Shop Name"), strlen("Shop Name"), ucase(State), State || '!',
        regexp_extract("Shop Name", '\d+'), regexp_extract("Shop Name", '(\S) (.)', 2), regexp_matches(State, 'i.$'),
        string_split("Shop Name", ' '), len(string_split("Shop Name", ' ')), State ILIKE 'o%', Staff::VARCHAR,
        if(Staff > 0, 'open', 'shut'), ifnull(Staff, 0), substring(State, 2, 2) FROM SHOPS""",
    "aggregates": """SELECT state, arg_max(id, amount), min_by(id, amount), median(amount), variance(amount),
        round(quantile_cont(amount, 0.9), 3), corr(id, amount), count(DISTINCT category), first(id ORDER BY ts),
        sum(id) FILTER (WHERE category = 'Bar') FROM TX GROUP BY state HAVING count(*) > 10 ORDER BY state""",
    "aggregates with gaps": """SELECT State, any_value(Staff), list(Staff), string_agg("Shop Name"), first(Staff),
        last(Staff), max_by("Shop Name", Staff) FROM SHOPS GROUP BY ALL ORDER BY ALL DESC""",
    "no rows": "SELECT count(*), sum(amount), min(state) FROM TX WHERE id < 0",
    "rollup": "SELECT state, category, count(*) FROM TX GROUP BY ROLLUP (state, category) ORDER BY 1, 2",
    "capitals": 'SELECT STATE, S.staff, "shop name", upper(state) AS Up FROM SHOPS s WHERE OPENED IS NOT NULL ORDER BY up',
    "nulls sort last": "SELECT Staff FROM SHOPS ORDER BY Staff DESC",
    "from first": "FROM SHOPS WHERE Staff IS DISTINCT FROM 7 UNION ALL (FROM SHOPS SELECT * LIMIT 1)",
    "exclude and replace": "SELECT * EXCLUDE (opened) REPLACE (Staff + 1 AS Staff) FROM SHOPS",
    "rows stay in order": "SELECT id FROM TX WHERE amount > 150",
    "a sorted subquery": "SELECT id FROM (FROM TX ORDER BY amount DESC, id) WHERE amount > 180",
    "union": "SELECT state FROM SHOPS UNION ALL (SELECT category FROM TX LIMIT 3)",
    "join": """SELECT shops."Shop Name", count(t.id) FROM SHOPS LEFT JOIN '@/tx.parquet' t ON t.state = shops.state
        GROUP BY 1 ORDER BY 2, 1""",
    "subqueries": """WITH big AS (FROM TX WHERE amount > (SELECT 2.5 * avg(amount) FROM TX))
        SELECT id FROM big WHERE state IN (SELECT State FROM SHOPS) ORDER BY id""",
    "windows": """SELECT state, id, rank() OVER (PARTITION BY state ORDER BY amount DESC) AS place,
        lag(id) OVER (ORDER BY id) FROM TX QUALIFY place <= 2 ORDER BY state, place""",
    "an alias used again": "SELECT amount * 2 AS twice, twice + 1 AS more FROM TX WHERE twice > 300",
    "no table": "SELECT 1, 'a', list_cosine_similarity([1.0, 2.0], [2.0, 1.0]), [1, 2, 3][2]",
    "the present": "SELECT year(now()) > 2020, current_date > DATE '2020-01-01'",
    "range": "SELECT sum(i) FROM range(10) t(i)",
}


@pytest.mark.parametrize("name", QUERIES)
def test_the_answer_is_duckdbs(agrees, name):
    agrees(QUERIES[name])


def test_a_column_is_named_as_it_is_written(agrees):
    table = agrees("SELECT State, count(*), max(Staff) + 1, min(Staff) AS Least FROM SHOPS GROUP BY 1 ORDER BY 1")
    assert table.column_names == ["State", "count(*)", "max(Staff) + 1", "Least"]


def test_ties_keep_their_input_order(forebay, data):
    found = forebay("sql", f"SELECT id FROM '{data}/tx' ORDER BY state DESC").stdout.split()[1:]
    expected = duckdb.sql(f"SELECT id::VARCHAR FROM '{data}/tx/*.csv' t ORDER BY state DESC, t.id").fetchall()
    assert found == [row[0] for row in expected]


def test_a_bound_function_runs_once_though_the_query_is_mended(tmp_path):
    seen = tmp_path / "seen"

    def note(row):
        with seen.open("a") as file:
            file.write(str(row["n"]))
        return row

    rows = fb.from_items([{"n": n} for n in range(3)]).map(note)
    assert fb.sql("SELECT sum(N) AS total FROM rows", rows=rows).take_all() == [{"total": 3}]
    assert sorted(seen.read_text()) == ["0", "1", "2"]


def test_casts_and_negative_starts_are_duckdbs(agrees):
    agrees(
        """SELECT substr(state, -2) AS a, substr(state, -3, 2) AS b, substr(state, id - 6, 3) AS c, ts::VARCHAR AS d,
        CAST(CAST(id / 2 - 3 AS DECIMAL(9, 1)) AS INT) AS e, id::TEXT AS f FROM TX WHERE id < 12 ORDER BY id"""
    )


def test_a_huge_value_leaves_no_trace_once_it_has_left_a_sliding_frame(agrees):
    agrees(
        """SELECT sum(x) OVER w AS total, avg(x) OVER w AS mean, var_samp(x) OVER w AS a, var_pop(x) OVER w AS b,
        stddev(x) OVER w AS c, stddev_pop(x) OVER w AS d
        FROM (SELECT id, CASE WHEN id = 3 THEN 1e20 WHEN id NOT BETWEEN 9 AND 13 THEN amount END AS x FROM TX WHERE id < 30)
        WINDOW w AS (ORDER BY id ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING) ORDER BY id"""
    )


def test_an_expression_divides_and_rounds_as_python_does():
    rows = [{"a": a, "b": b, "n": n} for a, b, n in [(1.0, 0.1, 25), (-1.0, 0.3, 35), (7.5, -2.0, -15)]]
    found = fb.from_items(rows).with_column("a", fb.col("a") // fb.col("b")).with_column("n", fb.col("n").round(-1))
    assert found.take_all() == [row | {"a": row["a"] // row["b"], "n": round(row["n"], -1)} for row in rows]
