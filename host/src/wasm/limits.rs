//! The memory limit, over all of an instance's memories and tables together.

use wasmtime::ResourceLimiter;

#[derive(Debug, thiserror::Error)]
#[error("the handler needs more memory than its context allows")]
pub struct MemoryExceeded;

pub struct MemoryBudget {
    pub limit_bytes: usize,
    pub used_bytes: usize,
}

impl MemoryBudget {
    /// Traps, where returning false would let each language fail in a way of its own.
    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        let total = self.used_bytes.checked_add(bytes).filter(|total| *total <= self.limit_bytes);
        self.used_bytes = total.ok_or(MemoryExceeded)?;
        Ok(true)
    }
}

impl ResourceLimiter for MemoryBudget {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(desired - current)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow((desired - current).saturating_mul(size_of::<usize>()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memories_and_tables_share_one_limit() {
        let mut budget = MemoryBudget { limit_bytes: 1000, used_bytes: 0 };
        assert!(budget.memory_growing(0, 600, None).unwrap());
        assert!(budget.memory_growing(0, 600, None).is_err());
        assert!(budget.table_growing(0, 51, None).is_err());
        assert!(budget.memory_growing(600, 1000, None).unwrap());
    }
}
