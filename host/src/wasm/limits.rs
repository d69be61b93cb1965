//! The memory limit, over all of an instance's memories and tables together.

use wasmtime::ResourceLimiter;

use crate::telemetry::metrics::Gauge;

#[derive(Debug, thiserror::Error)]
#[error("the handler needs more memory than its context allows")]
pub struct MemoryExceeded;

pub struct MemoryBudget {
    pub limit_bytes: usize,
    pub used_bytes: usize,
    /// Of all the handler's instances.
    gauge: Gauge,
}

impl MemoryBudget {
    pub fn new(limit_bytes: usize, gauge: Gauge) -> Self {
        Self { limit_bytes, used_bytes: 0, gauge }
    }

    /// Traps, where returning false would let each language fail in a way of its own.
    /// wasmtime also asks about growth past the guest's own maximum, which it then refuses.
    fn grow(&mut self, bytes: usize, can_happen: bool) -> wasmtime::Result<bool> {
        let total = self.used_bytes.checked_add(bytes).filter(|total| *total <= self.limit_bytes);
        let total = total.ok_or(MemoryExceeded)?;
        if can_happen {
            self.used_bytes = total;
            self.gauge.inc_by(bytes as i64);
        }
        Ok(can_happen)
    }
}

impl Drop for MemoryBudget {
    fn drop(&mut self) {
        self.gauge.dec_by(self.used_bytes as i64);
    }
}

impl ResourceLimiter for MemoryBudget {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(desired - current, maximum.is_none_or(|maximum| desired <= maximum))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let bytes = (desired - current).saturating_mul(size_of::<usize>());
        self.grow(bytes, maximum.is_none_or(|maximum| desired <= maximum))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memories_and_tables_share_one_limit() {
        let mut budget = MemoryBudget::new(1000, Gauge::default());
        assert!(budget.memory_growing(0, 600, None).unwrap());
        assert!(budget.memory_growing(0, 600, None).is_err());
        assert!(budget.table_growing(0, 51, None).is_err());
        assert!(budget.memory_growing(600, 1000, None).unwrap());
    }

    #[test]
    fn growth_past_the_guests_own_maximum_is_not_counted() {
        let mut budget = MemoryBudget::new(1000, Gauge::default());
        assert!(!budget.memory_growing(0, 600, Some(500)).unwrap());
        assert!(!budget.table_growing(0, 2, Some(1)).unwrap());
        assert_eq!(budget.used_bytes, 0);
    }
}
