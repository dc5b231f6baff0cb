"""The stored formats and their keys. `upgrade` opens what earlier versions wrote."""
