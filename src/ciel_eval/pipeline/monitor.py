from ciel_eval.notify.monitor import Monitor

__all__ = ["Monitor"]
