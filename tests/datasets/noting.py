"""Tells which numbers a function was called with, in whichever process."""


def noting(path):
    def note(number):
        with open(path, "a") as file:
            file.write(f"{number}\n")
        return number

    return note


def noted(path):
    return sorted(map(int, path.read_text().split())) if path.exists() else []
