"""Queries 1, 3 and 18 of TPC-H, on the output of `tpchgen-cli`, against DuckDB."""

import subprocess
import sys
from datetime import date
from pathlib import Path

import duckdb
import pytest

import asyncmr as mr


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("tpch"), Path(sys.executable).with_name("tpchgen-cli")
    flags = ["--scale-factor", "0.01", "--tables", "customer,orders,lineitem", "--output-dir", folder]
    subprocess.run([program, "parquet", *flags], check=True, capture_output=True)
    return {path.stem: path for path in folder.glob("*.parquet")}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with mr.Cluster.local(slots=2, maps=3, reducers=3):
        yield


def sql(tables, query):
    with duckdb.connect() as database:
        for name, path in tables.items():
            database.read_parquet(str(path)).create_view(name)
        return database.sql(query).fetchall()


def discounted(item):
    return item["l_extendedprice"] * (1 - item["l_discount"])


def test_query_1(tables):
    found = (
        mr.read(tables["lineitem"])
        .filter(lambda item: item["l_shipdate"] <= date(1998, 9, 2))
        .group_by(["l_returnflag", "l_linestatus"])
        .aggregate(
            quantity=mr.agg.sum("l_quantity"),
            base_price=mr.agg.sum("l_extendedprice"),
            discounted_price=mr.agg.sum(discounted),
            charge=mr.agg.sum(lambda item: discounted(item) * (1 + item["l_tax"])),
            orders=mr.agg.count(),
            mean_quantity=mr.agg.mean("l_quantity"),
            mean_price=mr.agg.mean("l_extendedprice"),
            mean_discount=mr.agg.mean("l_discount"),
        )
        .sort(["l_returnflag", "l_linestatus"])
        .map(lambda row: tuple(row.values()))
        .collect()
    )
    expected = sql(
        tables,
        """SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
            sum(l_extendedprice * (1 - l_discount)), sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
            count(*), avg(l_quantity), avg(l_extendedprice), avg(l_discount)
        FROM lineitem WHERE l_shipdate <= DATE '1998-09-02' GROUP BY 1, 2 ORDER BY 1, 2""",
    )
    assert len(expected) == 4 and [row[:7] for row in found] == [row[:7] for row in expected]
    means = [[float(mean) for row in rows for mean in row[7:]] for rows in (found, expected)]
    assert means[0] == pytest.approx(means[1], rel=1e-12)


def test_query_3(tables):
    day = date(1995, 3, 15)
    customers = mr.read(tables["customer"]).filter(lambda row: row["c_mktsegment"] == "BUILDING")
    orders = mr.read(tables["orders"]).filter(lambda order: order["o_orderdate"] < day)
    orders = orders.join(customers, on="o_custkey", right_on="c_custkey", how="semi")
    found = (
        mr.read(tables["lineitem"])
        .filter(lambda item: item["l_shipdate"] > day)
        .join(orders, on="l_orderkey", right_on="o_orderkey")
        .map(lambda match: match[0] | match[1])
        .group_by(["l_orderkey", "o_orderdate", "o_shippriority"])
        .sum(discounted)
        .top(10, key=lambda group: (group[1], -group[0][1].toordinal()))
        .map(lambda group: (*group[0], group[1]))
        .collect()
    )
    assert len(found) == 10 and found == sql(
        tables,
        """SELECT l_orderkey, o_orderdate, o_shippriority, sum(l_extendedprice * (1 - l_discount)) AS revenue
        FROM customer, orders, lineitem
        WHERE c_mktsegment = 'BUILDING' AND c_custkey = o_custkey AND l_orderkey = o_orderkey
            AND o_orderdate < DATE '1995-03-15' AND l_shipdate > DATE '1995-03-15'
        GROUP BY 1, 2, 3 ORDER BY revenue DESC, o_orderdate LIMIT 10""",
    )


def test_query_18(tables):
    """With a quantity of 240 in place of 300, which at this scale only two orders pass."""
    columns = ["c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice", "quantity"]
    found = (
        mr.read(tables["lineitem"])
        .group_by("l_orderkey")
        .aggregate(quantity=mr.agg.sum("l_quantity"))
        .filter(lambda order: order["quantity"] > 240)
        .join(mr.read(tables["orders"]), on="l_orderkey", right_on="o_orderkey")
        .map(lambda match: match[0] | match[1])
        .join(mr.read(tables["customer"]), on="o_custkey", right_on="c_custkey")
        .map(lambda match: match[0] | match[1])
        .sort(lambda row: (-row["o_totalprice"], row["o_orderdate"]))
        .map(lambda row: tuple(row[column] for column in columns))
        .head(100)
    )
    assert len(found) == 100 and found == sql(
        tables,
        """SELECT c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, sum(l_quantity)
        FROM customer, orders, lineitem
        WHERE c_custkey = o_custkey AND o_orderkey = l_orderkey
            AND o_orderkey IN (SELECT l_orderkey FROM lineitem GROUP BY 1 HAVING sum(l_quantity) > 240)
        GROUP BY 1, 2, 3, 4, 5 ORDER BY o_totalprice DESC, o_orderdate LIMIT 100""",
    )
