insert into {schema}.new_outbox (xid, id, dataset, key)
select xid, id, dataset, key from {schema}.outbox
where dataset = any (array(select name from {schema}.datasets where name <> all (removed))) and xid >= pending on conflict do nothing;
