"""Small tagged texts, records and event logs whose rules are known, and a model of each."""

import numpy as np
import pandas as pd
import pytest

import shortlist
from tests.model_fixtures import save_small_bert, trained_once

TOPICS = [f"{first}{second}" for first in ("ba", "ke", "li", "mo") for second in ("rin", "sut", "vex")]
FILLERS = ["the", "about", "please", "again", "today", "issue"]
QUICK = {"m": 1, "precision": "fp32", "threads": 1, "quiet": True}


def tagged_rows(count, seed, topics=TOPICS):
    """Up to three topics a text. One in seven that is named is not tagged."""
    generator, rows = np.random.default_rng(seed), []
    for _ in range(count):
        named = generator.choice(topics, generator.integers(4), replace=False).tolist()
        words = generator.permutation([*named, *generator.choice(FILLERS, 4)])
        rows.append((" ".join(words), [topic for topic in named if generator.random() < 6 / 7]))
    return pd.DataFrame(rows, columns=["text", "labels"])


def ticket_rows(count, seed):
    """The queue follows from the subject, the channel, the age and the flags together."""
    generator = np.random.default_rng(seed)
    topic, channel = generator.choice(TOPICS[:3], count), generator.choice(["mail", "phone"], count)
    age, vip = generator.integers(100, size=count), generator.random(count) < 0.15
    queue = np.where(vip, "vip", np.where(age > 80, "stale", np.where(channel == "phone", "calls", topic)))
    return pd.DataFrame(
        {
            "subject": [" ".join([word, *generator.choice(FILLERS, 4)]) for word in topic],
            "channel": channel,
            "age": np.where(generator.random(count) < 0.03, np.nan, age),
            "flags": [["vip", "new"] if is_vip else ["new"] for is_vip in vip],
            "label": queue,
        }
    )


FIELDS = ["subject", "channel", "age", "flags"]
ITEMS = 120


def event_rows(users, seed):
    """Users step one to three items on around a ring. Half of them start at item 0."""
    generator, rows = np.random.default_rng(seed), []
    for user in range(users):
        start = generator.integers(ITEMS) * (user % 2)
        steps = np.append(0, generator.choice([1, 1, 1, 2, 3], generator.integers(2, 8))).cumsum()
        rows += [(f"u{user}", f"i{(start + step) % ITEMS}", day) for day, step in enumerate(steps, 1)]
    return pd.DataFrame(rows, columns=["user", "item", "day"]).sample(frac=1, random_state=0)


EVENTS = {"user_column": "user", "label_column": "item", "time_column": "day"}


def trained(factory, name, data, **settings):
    return shortlist.train(data, out=factory.mktemp("models") / name, **QUICK | settings).folder


def shared(factory, name, data, **settings):
    return trained_once(factory, name, data, **QUICK | settings)


@pytest.fixture(scope="session")
def tags_model(tmp_path_factory):
    """Label sets, on n-grams, with a flat head."""
    return shared(tmp_path_factory, "tags", tagged_rows(1500, 0), encoder="ngram", valid_fraction=0.4)


@pytest.fixture(scope="session")
def tag_tree_model(tmp_path_factory):
    """Label sets, on two joined towers, with a probabilistic label tree that does not rescore."""
    bert = save_small_bert(tmp_path_factory.mktemp("bert"), TOPICS + FILLERS)
    return shared(
        tmp_path_factory,
        "tag_tree",
        tagged_rows(800, 0),
        encoder=f"ngram+{bert}",
        rescore=False,
        precision="int8",
    )


@pytest.fixture(scope="session")
def record_model(tmp_path_factory):
    return shared(tmp_path_factory, "record", ticket_rows(900, 0), input_column=FIELDS)


@pytest.fixture(scope="session")
def history_model(tmp_path_factory):
    return shared(tmp_path_factory, "history", event_rows(900, 0), m=None, **EVENTS)


@pytest.fixture(scope="session")
def history_tree_model(tmp_path_factory):
    return shared(tmp_path_factory, "history_tree", event_rows(900, 0), head="tree", loss="tklr", **EVENTS)
