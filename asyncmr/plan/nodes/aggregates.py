"""What `mr.agg` makes."""


class Aggregate:
    pass
