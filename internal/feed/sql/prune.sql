-- Drops the triggers that no plan needs, and those of format 1 that were replaced. Reads queue
-- behind the lock that this takes, so on a table that is in use, a trigger is only made idle.
perform set_config('lock_timeout', '10ms', true);
for dropped in
	select oid from pg_proc
	where pronamespace = to_regnamespace({schema_text}) and oid <> all (wanted) and (starts_with(proname, 'everwarm_') or exists (
		select from jsonb_object_keys(changes) as name
		where starts_with(proname, 'watch_' || left(encode(sha256(convert_to(name, 'UTF8')), 'hex'), 16))))
loop
	begin
		execute format('drop function %s cascade', dropped);
	exception when lock_not_available then
		execute format('create or replace function %s returns trigger language plpgsql as %L', dropped, 'begin return null; end');
	end;
end loop;
