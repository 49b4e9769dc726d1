"""Released drawing functions and claim objects that the notebooks no longer call.

They are frozen, and nothing imports them. A study's package looks them up by name, and the
released notebooks in tests/reference/ test them.
"""

__all__: list[str] = []
