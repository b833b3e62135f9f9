"""The state of one Python process: what it inherits from the client, its forks, and its running attempt."""
