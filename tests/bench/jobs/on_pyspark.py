"""`python on_pyspark.py WORKLOAD INPUT OUT [PARAMETER]`: the pipelines of `workloads/`, written for PySpark.

Each uses the workload's own functions, so only what stands in place of its `pipeline` is here.
"""

import json
import os
import sys
import time
from functools import partial
from itertools import islice
from operator import add, itemgetter
from pathlib import Path

WORKLOADS = Path(__file__).parents[3] / "workloads"
sys.path.insert(0, str(WORKLOADS))


def corpus(spark, inputs, output, min_words=50, seed=0):
    from corpus import bands, clean, clusters, labelled, links
    from pyspark.sql.functions import rand

    cleaned = spark.sparkContext.textFile(inputs).map(json.loads).map(clean).cache()
    good = cleaned.filter(lambda document: document["words"] >= min_words).zipWithIndex()
    firsts = good.keyBy(lambda pair: pair[0]["digest"]).reduceByKey(partial(min, key=itemgetter(1)))
    unique = firsts.mapValues(itemgetter(0)).cache()
    pairs = unique.values().flatMap(bands).groupByKey().flatMap(lambda band: links(band[0], iter(band[1])))
    cluster_of = pairs.repartition(1).mapPartitions(clusters).keyBy(itemgetter(0))
    documents = unique.leftOuterJoin(cluster_of).values().map(labelled).cache()
    kept = documents.filter(lambda document: document["cluster"] == document["digest"])
    near_copies = documents.filter(lambda document: document["cluster"] != document["digest"])
    short = cleaned.filter(lambda document: document["words"] < min_words)
    spark.read.json(kept.map(json.dumps)).orderBy(rand(seed)).write.parquet(
        f"{output}/kept", partitionBy="lang"
    )
    near_copies.map(json.dumps).saveAsTextFile(f"{output}/near_copies")
    short.map(json.dumps).saveAsTextFile(f"{output}/rejected")


def web_logs(spark, inputs, output, clients, gap=1800):
    from pyspark.sql import functions
    from web_logs import located, parse, sessions_of

    def tried(line):
        try:
            return True, parse(line)
        except Exception as error:
            return False, {"record": line, "error": repr(error)}

    outcomes = spark.sparkContext.textFile(inputs).map(tried).cache()
    known = spark.sparkContext.broadcast(
        {row.client: row for row in spark.read.csv(clients, header=True).collect()}
    )
    hits = outcomes.filter(itemgetter(0)).map(lambda it: located((it[1], known.value.get(it[1]["client"]))))
    groups = hits.groupBy(itemgetter("client")).mapValues(
        lambda hits: iter(sorted(hits, key=itemgetter("time")))
    )
    sessions = spark.createDataFrame(groups.flatMap(lambda group: sessions_of(gap, *group))).cache()
    daily = sessions.groupBy("day", "country").agg(
        functions.count("*").alias("sessions"),
        functions.count_distinct("client").alias("clients"),
        functions.sum("requests").alias("requests"),
        functions.median("seconds").alias("median_seconds"),
    )
    daily.write.parquet(f"{output}/daily", partitionBy="day")
    sessions.write.parquet(f"{output}/sessions")
    outcomes.filter(lambda it: not it[0]).values().map(json.dumps).saveAsTextFile(f"{output}/bad_lines")


def pagerank(spark, inputs, output, rounds=10, damping=0.85):
    from pagerank import edge, new_rank, out_links, shares

    groups = spark.sparkContext.textFile(inputs).flatMap(edge).groupByKey()
    links = groups.flatMap(lambda group: out_links(*group)).keyBy(itemgetter(0)).partitionBy(4).cache()
    pages = links.count() or 1
    ranks = links.values().map(lambda page: (page, 1 / pages))
    for _ in range(rounds):
        received = ranks.flatMap(shares).reduceByKey(add, 4).cache()
        base = (1 - damping * received.values().sum()) / pages
        matches = links.leftOuterJoin(received.keyBy(itemgetter(0)), 4).values()
        ranks = matches.map(partial(new_rank, base, damping))
    ranks.map(lambda ranked: f"{ranked[0][0]}\t{ranked[1]}").saveAsTextFile(output)


def embed(spark, inputs, output, model, clusters=8, rounds=10, cpus=1):
    from embed import Embedder, assign, crc32, np

    def embedded(lines):
        embedder = Embedder(model, cpus)
        while texts := list(islice(lines, 32)):
            yield from zip(texts, embedder(texts)["vector"], strict=True)

    def labelled(centres, point):
        return int(assign(centres, {"vector": point[1][None]})["cluster"][0]), point

    points = spark.sparkContext.textFile(inputs).filter(str.strip).mapPartitions(embedded).cache()
    centres = np.array([point[1] for point in points.top(clusters, lambda it: crc32(it[0].encode()))], float)
    for _ in range(rounds):
        counted = points.map(partial(labelled, centres)).mapValues(lambda point: np.append(point[1], 1))
        for cluster, sums in counted.reduceByKey(add).collect():
            centres[cluster] = sums[:-1] / sums[-1]
    points.map(partial(labelled, centres)).map(lambda it: f"{it[0]}\t{it[1][0]}").saveAsTextFile(output)


if __name__ == "__main__":
    os.environ |= {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": str(WORKLOADS),
    }
    from pyspark.sql import SparkSession

    settings = {"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False, "spark.driver.memory": "4g"}
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    session.sparkContext.parallelize(range(100), 2).keyBy(abs).reduceByKey(add).count()
    files = ",".join(map(str, sorted(Path(sys.argv[2]).iterdir())))  # Spark reads a folder in any order.
    started = time.perf_counter()
    globals()[sys.argv[1]](session, files, *sys.argv[3:])
    print(time.perf_counter() - started)
