from polytope.output.serialising import to_json

__all__ = ["to_json"]
