declare
	-- The new plan of each dataset, or null if it is no longer watched.
	changes constant jsonb := {changes};
	modern constant bool := current_setting('server_version_num')::int >= 140000;
	held text;
	stranger regrole;
	missing text;
	plans jsonb;
	watched record;
	logger text;
	statement text;
	members oid[];
	all_members oid[];
	wanted oid[];
	unwanted oid[];
	dropped regprocedure;
	removed text[];
	pending bigint;
	oldest_running bigint;
	deadline timestamptz;
	tables oid[];
	lock_mode text;
	locking record;
	sharing int;
	reader record;
	hiding bool;
begin
perform pg_advisory_xact_lock(hashtext({schema_text}));
held := obj_description(to_regnamespace({schema_text}), 'pg_namespace');
if to_regnamespace({schema_text}) is not null and coalesce(held, '') not in ({format}, {format_2}, {format_1}) then
	raise 'schema % exists and does not hold "%"', {schema_text}, {format};
end if;
select nspowner into stranger from pg_namespace where oid = to_regnamespace({schema_text}) and not pg_has_role(nspowner, 'usage');
if found then
	raise 'schema % belongs to role %; log in as that role', {schema_text}, stranger;
end if;

-- The application's writes queue behind a wait for a lock. So all waits of an attempt
-- end by one deadline, before Postgres would look for a deadlock and perhaps abort a write.
for attempt in 1..8 loop
begin
perform set_config('lock_timeout', {lock_timeout}, true);
deadline := clock_timestamp() + interval {lock_timeout};

{work}
exit;
exception when lock_not_available or deadlock_detected then
	if attempt = 8 then
		raise;
	end if;
	perform pg_sleep(0.25);
end;
end loop;
end
