"""A plan as text: its stages, and in each what is fused, shuffled, broadcast or reused."""

from collections.abc import Iterator, Mapping

from asyncmr.plan.building import Exit, PlanBuilder, Point, StageDraft, stage_name


def explain(builder: PlanBuilder) -> str:
    ordered = builder.in_order()
    names = {stage: stage_name(number) for number, stage in enumerate(ordered)}
    lines = []
    for stage in ordered:
        lines.append(
            _heading(stage, [names[builder.stages[edge.source]] for edge in stage.edges], names[stage])
        )
        lines += _lines(stage.root, names, "  ")
    return "\n".join(lines)


def _heading(stage: StageDraft, sources: list[str], name: str) -> str:
    remarks = [f"after {', '.join(dict.fromkeys(sources))}"] if sources else []
    if stage.needs.cpus > 1 or stage.needs.gpus:
        remarks.append(f"cpus={stage.needs.cpus}, gpus={stage.needs.gpus}")
    return f"{name} ({'; '.join(remarks)})" if remarks else name


def _lines(point: Point, names: Mapping[StageDraft, str], indent: str) -> Iterator[str]:
    while True:
        if point.label:
            yield indent + point.label
        if len(point.children) != 1 or point.sinks:
            break
        point = point.children[0]
    takers = len(point.sinks) + len(point.children)
    if takers <= 1:
        yield from (indent + _exit_text(each, names) for each in point.sinks)
        return
    yield f"{indent}computed once, for {takers} branches:"
    for each in point.sinks:
        yield f"{indent}- {_exit_text(each, names)}"
    for child in point.children:
        first, *rest = _lines(child, names, f"{indent}  ")
        yield f"{indent}- {first.lstrip()}"
        yield from rest


def _exit_text(exit: Exit, names: Mapping[StageDraft, str]) -> str:
    return f"{exit.label} -> {names[exit.to]}" if exit.to else exit.label
