//! What the database's own functions, views and tables mean for a handler's statements.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_core::sql_guard;

use super::statement::Statement;
use super::{Access, SqlError, Store};

/// Functions that leave state, tables with deferred constraints, and whatever leads to one of
/// them: other functions, views, and tables by their triggers, defaults, policies and partitions.
const POSTGRES_STATEFUL_NAMES: &str = r"
    with recursive source(name, body) as (
        select proname::text, coalesce(pg_get_function_sqlbody(pg_proc.oid), prosrc) from pg_proc
        where pg_proc.oid >= 16384 and prolang not in (12, 13)
        union all select relname::text, tgfoid::regproc::text from pg_trigger join pg_class on pg_class.oid = tgrelid where not tgisinternal
        union all select relname::text, pg_get_viewdef(oid) from pg_class where relkind = 'v' and oid >= 16384
        union all select relname::text, pg_get_expr(adbin, adrelid) from pg_attrdef join pg_class on pg_class.oid = adrelid
        union all select relname::text, 'set_config' from pg_constraint join pg_class on pg_class.oid in (conrelid, confrelid) where condeferred
        union all select relname::text, concat(pg_get_expr(polqual, polrelid), ' ', pg_get_expr(polwithcheck, polrelid)) from pg_policy join pg_class on pg_class.oid = polrelid
        union all select relname::text, inhrelid::regclass::text from pg_inherits join pg_class on pg_class.oid = inhparent
    ), uses(name, word) as (
        select distinct name, regexp_split_to_table(lower(body), '\W+') from source
    ), stateful(name) as (
        select name from source where body ~* $1
        union select uses.name from uses join stateful on word = any(regexp_split_to_array(lower(stateful.name), '\W+'))
    ) select name from stateful";
const POSTGRES_STATEFUL_CODE: &str = r"(^|[;'$]|\*/|\mbegin|\mthen|\melse|\mloop)(\s|--[^\n]*\n)*(set|reset)\s|\mcreate\s+(local\s+)?temp";
const SQLITE_STATEFUL_NAMES: &str = "
    with deferring as (select name from sqlite_schema where type = 'table' and sql like '%initially%deferred%')
    select name from deferring union select parent.\"table\" from deferring, pragma_foreign_key_list(deferring.name) as parent
    union select tbl_name from sqlite_schema where type = 'trigger' and sql like '%berth_outbox%'";
/// Tables where only built-in code runs for a new row, and no row depends on its statement or
/// on another row of the table. A name counts only if that holds in every schema.
const POSTGRES_PLAIN_TABLES: &str = "
    with with_code(oid) as (
        select tgrelid from pg_trigger where not tgisinternal
        union select conrelid from pg_constraint where conrelid = confrelid
        union select attrelid from pg_attribute join pg_type on pg_type.oid = atttypid where typtype = 'd'
        union select adrelid from pg_attrdef where pg_get_expr(adbin, adrelid) ~ 'statement_timestamp|current_query|_to_xml'
        union select coalesce(adrelid, conrelid) from pg_depend
            left join pg_attrdef on classid = 'pg_attrdef'::regclass and pg_attrdef.oid = objid
            left join pg_constraint on classid = 'pg_constraint'::regclass and pg_constraint.oid = objid
            where refclassid = 'pg_proc'::regclass and refobjid >= 16384
    ) select relname from pg_class left join with_code using (oid) where oid >= 16384 and relkind in ('r', 'p', 'v', 'f', 'm')
    group by relname having bool_and(relkind = 'r' and not (relispartition or relhasrules or relrowsecurity) and with_code.oid is null)";

#[derive(Default)]
pub(super) struct Catalogue {
    /// In lower case, as `sql_guard` wants them.
    pub stateful_names: BTreeSet<String>,
    /// Those whose inserts may be merged.
    pub plain_tables: BTreeSet<String>,
}

impl Store {
    pub(super) async fn read_catalogue(&self) -> Result<Arc<Catalogue>, SqlError> {
        let pattern = format!("{}|{POSTGRES_STATEFUL_CODE}", sql_guard::STATEFUL_WORDS.join("|"));
        let queries = self.dialect.pick(
            [(POSTGRES_STATEFUL_NAMES, vec![pattern.into()]), (POSTGRES_PLAIN_TABLES, vec![])],
            // A statement costs SQLite little.
            [(SQLITE_STATEFUL_NAMES, vec![]), ("select null where false", vec![])],
        );
        let queries = queries.map(|(sql, params)| Statement::query(sql, params));
        let [stateful, plain] = self.transact(Access::Read, queries.into()).await?;
        let mut stateful_names = BTreeSet::new();
        for [name] in stateful.texts() {
            let name = name.to_lowercase();
            stateful_names
                .extend(sql_guard::words(&name).filter(|word| !word.is_empty()).map(str::to_owned));
        }
        Ok(Arc::new(Catalogue {
            stateful_names,
            plain_tables: plain.texts().map(|[name]| name).collect(),
        }))
    }
}
