-- pg_dump reads every table. So a role that may read all of the user's tables may read ours too. So may an owner of
-- the database or of a watched table that may read all watched ones. Groups come first, so that their members need no grants.
hiding := exists (select from pg_class where oid = any (all_members) and relrowsecurity);
for reader in
	with dumped as materialized (
		select c.oid, relnamespace, relowner, relrowsecurity, relforcerowsecurity, c.oid in (select unnest(all_members)) as is_watched
		from pg_class c join pg_namespace n on n.oid = relnamespace
		where relkind in ('r', 'p') and nspname !~ '^(pg_|everwarm_feed_|information_schema$)'
			and (c.oid in (select unnest(all_members)) or c.oid not in (select objid from pg_depend where classid = 'pg_class'::regclass and deptype = 'e'))),
	roles(name, is_owner, is_filtered) as (
		select 'public', false, false
		union all
		select rolname, oid in (select relowner from dumped where is_watched union select datdba from pg_database where datname = current_database()), not rolbypassrls
		from pg_roles where oid >= 16384 and not rolsuper)
	select name, case when name = 'public' then 'public' else quote_ident(name) end as quoted,
		case when hiding and is_filtered and not pg_has_role(name, current_user, 'usage') then
			exists (select from pg_roles as member where rolcanlogin and not rolsuper and pg_has_role(member.oid, name, 'member'))
			and not exists (select from dumped where is_watched and relrowsecurity and (relforcerowsecurity or not pg_has_role(name, relowner, 'usage')))
		end as needs_no_policy
	from roles
	where exists (select from dumped) and not exists (select from dumped
		where (is_watched or not is_owner) and not (has_table_privilege(name, oid, 'select') and has_schema_privilege(name, relnamespace, 'usage')))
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
	select format('revoke select on {schema}.outbox, {schema}.datasets from %s cascade', coalesce(nullif(grantee, 0)::regrole::text, 'public'))
	from pg_class, aclexplode(relacl), coalesce(pg_get_userbyid(nullif(grantee, 0)), 'public') as name
	where oid = '{schema}.outbox'::regclass and privilege_type = 'SELECT' and not has_table_privilege(name, oid, 'delete')
		and exists (select from pg_class as t where t.oid = any (all_members) and not relispartition and not has_table_privilege(name, t.oid, 'select'))
loop
	execute statement;
end loop;
