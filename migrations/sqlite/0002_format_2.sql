-- Format 2 has the tables of format 1. An item's MessagePack values have more fields, which an older program cannot
-- read, so this migration is here to make such a program refuse the store.
SELECT 1;
