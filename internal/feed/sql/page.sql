-- The next $4 rows of the outbox, whichever datasets they are for, so that the work is bounded. Rows of the same microsecond stay together.
-- They follow a position: transactions ($1) with an id for each ($2), and all from $3 on.
-- The transactions in running, and those from horizon on, are left for later.
page as materialized (
	select o.* from unnest($1::bigint[], $2::bigint[]) as pending(xid, id), lateral (
		select ctid as place, * from {schema}.outbox where xid = pending.xid and id > pending.id order by id fetch first ($4::int) rows with ties) as o
	where pending.xid <> all ({running})
	union all (
		select ctid, * from {schema}.outbox where xid >= $3::bigint and xid < {horizon} and xid <> all ({running})
		order by xid, id fetch first ($4::int) rows with ties)
	order by xid, id fetch first ($4::int) rows with ties)
