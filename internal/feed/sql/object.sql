-- Splits the name of an object. For a role, rights holds all that decides which policies apply to it.
lateral (select split_part(object, ' ', 1) as kind, substr(object, strpos(object, ' ') + 1) as name,
	current_setting('everwarm.schemas')::name[] as schemas) as parts,
lateral (select case when kind in ('function', 'operator', 'type', 'collation') then parse_ident(name)::name[] end as qualified) as named,
lateral (select (
	select concat_ws(' ', rolname, case when not (rolsuper or rolbypassrls) then
		array(select rolname from pg_roles other where pg_has_role(r.oid, other.oid, 'usage') order by 1) end)
	from pg_roles r where kind in ('this', 'role', 'owner') and rolname = case kind
		when 'this' then current_user
		when 'role' then name::name
		when 'owner' then (select pg_get_userbyid(relowner) from pg_class where oid = to_regclass(substr(name, length('of ') + 1))) end) as rights) as role
