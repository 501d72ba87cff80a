from tests.consumers.service.served import serving

__all__ = ["serving"]
