"""The names of the columns in memories that release 0.1.0 pickled. `storage/checkpoint.py` converts them."""


class Column:
    """Holds whatever attributes the pickle has."""


RingColumn = PackedColumn = Column
