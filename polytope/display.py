from messagepassing.display import Displayed

__all__ = ["Displayed"]
