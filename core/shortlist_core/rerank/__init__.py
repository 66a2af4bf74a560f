"""The second stage: it ranks a pool of the engine's and a source's best labels again, and cuts a page."""
