"""Other ways to declare and to see a tensor."""

__all__: list[str] = []
