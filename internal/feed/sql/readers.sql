-- pg_dump reads every table. So a role that may read all of the user's tables may read ours too.
-- Groups come first, so that their members need no grants of their own.
hiding := exists (select from pg_class where oid = any (all_members) and relrowsecurity);
for reader in
	with dumped as materialized (
		select c.oid, relnamespace, relowner, relrowsecurity, relforcerowsecurity from pg_class c join pg_namespace n on n.oid = relnamespace
		where relkind in ('r', 'p') and nspname !~ '^(pg_|everwarm_feed_|information_schema$)'
			and (c.oid = any (all_members) or not exists (select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'e')))
	select name, case when name = 'public' then 'public' else quote_ident(name) end as quoted,
		case when logs_in and not pg_has_role(name, current_user, 'usage') then not exists (
			select from dumped where relrowsecurity and (relforcerowsecurity or not pg_has_role(name, relowner, 'usage'))) end as needs_no_policy
	from (select 'public', false union all select rolname, rolcanlogin and not rolbypassrls from pg_roles where oid >= 16384 and not rolsuper) as roles(name, logs_in)
	where all_members <> '{}' and not exists (
		select from dumped where not (has_table_privilege(name, oid, 'select') and has_schema_privilege(name, relnamespace, 'usage')))
	order by case when name = 'public' then 0 else (select count(*) from pg_roles as other where pg_has_role(name, other.oid, 'usage')) end
loop
	if not (has_schema_privilege(reader.name, to_regnamespace({schema_text}), 'usage')
		and has_table_privilege(reader.name, '{schema}.outbox', 'select') and has_table_privilege(reader.name, '{schema}.datasets', 'select'))
	then
		execute format('grant usage on schema {schema} to %s; grant select on {schema}.outbox, {schema}.datasets to %1$s', reader.quoted);
	end if;
	-- Row-level security on the outbox would fail this role's dumps. Without it, the triggers log no values of such tables.
	hiding := hiding and reader.needs_no_policy is not true;
end loop;

-- Nobody else reads the outbox, unless they drain it or may read every watched table.
for statement in
	select format('revoke select on {schema}.outbox from %s cascade', coalesce(nullif(grantee, 0)::regrole::text, 'public'))
	from pg_class, aclexplode(relacl), coalesce(pg_get_userbyid(nullif(grantee, 0)), 'public') as name
	where oid = '{schema}.outbox'::regclass and privilege_type = 'SELECT' and not has_table_privilege(name, oid, 'delete')
		and exists (select from pg_class as t where t.oid = any (all_members) and not relispartition and not has_table_privilege(name, t.oid, 'select'))
loop
	execute statement;
end loop;

if hiding <> (select relrowsecurity from pg_class where oid = '{schema}.outbox'::regclass) then
{lock_own}
	execute format('alter table {schema}.outbox %s row level security', case when hiding then 'enable' else 'disable' end);
end if;
