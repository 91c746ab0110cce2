-- Gives the dataset $1 to the fleet $2, under the stamp $3. The triggers may have missed something if the
-- stamp differs, if they have dropped a change, or if a doubted transaction has ended. That is a gap.
with seen as materialized (
	select coalesce(pg_sequence_last_value('{schema}.dropped'), 0) as dropped, owner is null as is_first, stamp, doubted, dropped as last_dropped,
		array(select xid from unnest(doubted) as xid where not pg_visible_in_snapshot(xid::text::xid8, pg_current_snapshot())) as undecided
	from {schema}.datasets where name = $1::text),
judged as materialized (
	select dropped, (stamp, last_dropped, doubted) is distinct from ($3::text, dropped, undecided) as gap,
		-- The repair of a gap cannot cover a commit that is yet to come. Two kinds of those lack their outbox rows:
		-- one that has dropped a change, and one that was prepared before a crash emptied this table and the outbox.
		array(select unnest(undecided) union
			select pg_current_xact_id()::text::bigint - max(age(transactionid)) filter (where mode = 'ExclusiveLock' and granted)
			from pg_locks where pid is distinct from pg_backend_pid() group by virtualtransaction
			having bool_or(database = (select oid from pg_database where datname = current_database())
				and (relation = '{schema}.dropped'::regclass or is_first and pid is null and relation = '{schema}.outbox'::regclass))
			except select null) as doubted
	from seen)
update {schema}.datasets as d set owner = $2::text, claimed = now(), stamp = $3::text, dropped = judged.dropped, doubted = judged.doubted,
	repair = case when owner <> $2::text then 'invalidate' when gap then coalesce(repair, 'stale') else repair end,
	filter = case when gap then gen_random_uuid() else filter end
from judged where name = $1::text
returning coalesce(repair, ''), coalesce(filter::text, ''), d.dropped, d.doubted, claimed
