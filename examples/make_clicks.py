#!/usr/bin/env python3
"""Prints a made-up click log as CSV, for the guide. The same arguments give the same text.

Each user likes one genre, and clicks more on its films, on good films and on cheap ones.
"""

import argparse
import math
import random

GENRES = ["action", "comedy", "crime", "drama", "horror", "romance"]
USERS, FILMS = 300, 120


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20_000)
    parser.add_argument("--day", type=int, default=1, help="another day has other samples")
    parser.add_argument("--more", action="store_true", help="add a history and minutes watched")
    arguments = parser.parse_args()

    # Python promises the same sequence in every version only for random().
    draw = random.Random(0).random
    tastes = [GENRES[int(draw() * len(GENRES))] for _ in range(USERS)]
    films = [
        (sorted({GENRES[int(draw() * len(GENRES))] for _ in range(2)}), 3 * draw() - 1.5)
        for _ in range(FILMS)
    ]
    draw = random.Random(arguments.day).random
    histories: list[list[str]] = [[] for _ in range(USERS)]
    print("user_id,film_id,genres,price,click" + ",history,minutes" * arguments.more)
    for _ in range(arguments.samples):
        user, film, price = int(draw() * USERS), int(draw() * draw() * FILMS), 1 + 9 * draw()
        genres, quality = films[film]
        logit = quality + 2.5 * (tastes[user] in genres) - 0.25 * price
        click = int(draw() < 1 / (1 + math.exp(-logit)))
        line = f"u{user},f{film},{'|'.join(genres)},{price:.2f},{click}"
        if arguments.more:
            minutes = round(60 + 10 * logit + 20 * draw()) if click else ""
            line += f",{'|'.join(histories[user][-10:])},{minutes}"
            histories[user] += [f"f{film}"] * click
        print(line)


if __name__ == "__main__":
    main()
