-- Copies the outbox rows of the transactions from pending on.
delete from {schema}.new_outbox where xid >= pending;
if held = {format_1} then
	insert into {schema}.new_outbox (xid, id, dataset, key)
	select xid, id, dataset, key from {schema}.outbox where dataset = any (array(select name from {schema}.datasets)) and xid >= pending;
else
	insert into {schema}.new_outbox select * from {schema}.outbox where xid >= pending;
end if;
