-- Locks the tables one by one, so that all waits together end by the deadline. Those
-- that this role may not lock by name share the rest of the time in the next statement.
sharing := 0;
for locking in
	select c.oid::regclass as name, has_table_privilege(c.oid, 'update, delete, truncate') and has_schema_privilege(relnamespace, 'usage') as allowed
	from unnest(tables) with ordinality as listed(oid, position) join pg_class c using (oid) order by relispartition, position
loop
	if locking.allowed then
		perform set_config('lock_timeout', greatest(1, 1000 * date_part('epoch', deadline - clock_timestamp()))::int::text, true);
		execute format('lock table only %s in %s mode', locking.name, lock_mode);
	else
		sharing := sharing + 1;
	end if;
end loop;
perform set_config('lock_timeout', greatest(1, 1000 * date_part('epoch', deadline - clock_timestamp()) / greatest(1, sharing))::int::text, true);
