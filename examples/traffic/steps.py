"""The Python step of pipeline.toml. Run as a script, it does part of the same work from Python."""

import forebay as fb

HOURS = [f"{hour:02}:00-{hour + 1:02}:00" for hour in range(24)]


@fb.step(outputs=["measures"])
def measures(readings: fb.Dataset) -> fb.Dataset:
    """A row for each sensor and hour. It streams, so the file may be larger than memory."""
    long = readings.melt(id_vars=["data", "codice spira"], value_vars=HOURS, var_name="hours")
    time = "to_timestamp_micros(1000000 * (to_unixtime(data) + 3600 * CAST(left(hours, 2) AS INT)))"
    return long.with_column("time", time).select_columns(["time", "codice spira", "value"])


@fb.step(outputs=["sensors", "states"])
def survey(readings: fb.Dataset) -> tuple[object, object]:
    """A step may use pandas, and have several outputs."""
    frame = readings.select_columns(["codice spira", "Nome via", "stato"]).to_pandas()
    return frame.groupby("codice spira").first(), frame.value_counts("stato").to_frame()


if __name__ == "__main__":
    project = fb.Project("traffic-py")
    project.add(measures, inputs={"readings": "out/traffic.csv"})
    project.add(survey, inputs={"readings": "out/traffic.csv"})
    for artifact in project.run().values():
        print(artifact.address, artifact.to_pandas().head(3), sep="\n")
