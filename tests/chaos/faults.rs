//! The faults, in decks that are played side by side, so that faults of different decks overlap.

use std::fs;
use std::ops::Range;
use std::time::Duration;

use berth_tests::host::{Host, Signal};
use berth_tests::kafka;
use berth_tests::proxy::{self, OFFSET_COMMIT, PRODUCE, Proxy, Tripwire};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};

use crate::chain::{self, STAGES};
use crate::replica::Replica;
use crate::round::Round;
use crate::servers::{BROKERS, OFFSETS_TOPIC};

const MAX_PARTITIONS: i32 = 12;

/// Undoes itself before it returns. Returns how often it struck: a tripwire may meet no traffic.
type Fault = fn(&mut Dealer) -> usize;

pub struct Deck {
    /// Before each fault, so that events also flow.
    calm_ms: Range<u64>,
    faults: &'static [(&'static str, Fault)],
}

pub const DECKS: [Deck; 5] = [
    Deck {
        calm_ms: 2_000..8_000,
        faults: &[
            ("host, SIGKILL", |dealer| dealer.replace_host(Host::kill)),
            ("host, SIGTERM", |dealer| dealer.replace_host(Host::stop)),
            ("host, SIGSTOP", |dealer| dealer.freeze_host()),
        ],
    },
    Deck {
        calm_ms: 3_000..10_000,
        faults: &[
            ("Kafka, a leader killed", |dealer| {
                let topic = dealer.any_topic();
                dealer.kill_brokers(&topic, 1)
            }),
            ("Kafka, the coordinator killed", |dealer| dealer.kill_brokers(OFFSETS_TOPIC, 1)),
            ("Kafka, too few replicas in sync", |dealer| {
                let topic = dealer.any_topic();
                dealer.kill_brokers(&topic, 2)
            }),
            ("Kafka, a partition added", |dealer| dealer.add_partition()),
        ],
    },
    Deck {
        calm_ms: 10_000..35_000,
        faults: &[
            ("PostgreSQL, restarted", |dealer| dealer.restart_database(Signal::INT)),
            ("PostgreSQL, crashed", |dealer| dealer.restart_database(Signal::QUIT)),
        ],
    },
    Deck {
        calm_ms: 500..2_500,
        faults: &[
            ("network, cut during a publish", |dealer| {
                dealer.trip(to_kafka, |frame| proxy::is_request(frame, PRODUCE), |_| true)
            }),
            ("network, cut during an offset commit", |dealer| {
                dealer.trip(to_kafka, |frame| proxy::is_request(frame, OFFSET_COMMIT), |_| true)
            }),
            ("network, cut during a SQL COMMIT", |dealer| {
                dealer.trip(
                    to_database,
                    |bytes| proxy::position(bytes, chain::EFFECT.as_bytes()).is_some(),
                    |bytes| proxy::position(bytes, b"COMMIT\0").is_some(),
                )
            }),
            ("network, a host cut off from Kafka", |dealer| dealer.isolate(to_kafka)),
            ("network, a host cut off from PostgreSQL", |dealer| dealer.isolate(to_database)),
        ],
    },
    Deck {
        calm_ms: 1_000..6_000,
        faults: &[
            ("reload, new handlers and settings", |dealer| dealer.reload()),
            ("reload, a broken handler", |dealer| dealer.break_handler()),
            ("reload, broken settings", |dealer| dealer.break_settings()),
        ],
    },
];

impl Deck {
    /// Each fault comes once before any comes again.
    pub fn play(&self, round: &Round, random: SmallRng) {
        let (mut dealer, mut faults) = (Dealer { round, random }, self.faults.to_vec());
        loop {
            faults.shuffle(&mut dealer.random);
            for (name, fault) in &faults {
                if !dealer.pause(self.calm_ms.clone()) {
                    return;
                }
                round.note(name);
                round.tally.add(format!("fault: {name}"), fault(&mut dealer));
            }
        }
    }
}

fn to_kafka<'a>(replica: &'a Replica) -> &'a Proxy {
    &replica.to_kafka
}

fn to_database<'a>(replica: &'a Replica) -> &'a Proxy {
    &replica.to_database
}

type Network = for<'a> fn(&'a Replica) -> &'a Proxy;

struct Dealer<'a> {
    round: &'a Round<'a>,
    random: SmallRng,
}

impl<'a> Dealer<'a> {
    fn pause(&mut self, milliseconds: Range<u64>) -> bool {
        self.round.pause(Duration::from_millis(self.random.random_range(milliseconds)))
    }

    fn any_topic(&mut self) -> String {
        self.round.site.topic(STAGES.choose(&mut self.random).unwrap().topic)
    }

    /// Half of the time, the one that relays.
    fn victim(&mut self, among: &'a [Replica<'a>]) -> &'a Replica<'a> {
        let (any, wants_relay) = (among.choose(&mut self.random).unwrap(), self.random.random());
        let victim = among.iter().find(|one| wants_relay && one.is_relay()).unwrap_or(any);
        self.round.note(&format!("  on host {}", victim.index));
        victim
    }

    /// The first host lives through the whole round, so that a leak can show.
    fn replace_host(&mut self, end: fn(&mut Host)) -> usize {
        let replica = self.victim(&self.round.replicas[1..]);
        let mut host = replica.host.lock().unwrap();
        assert!(host.is_running(), "host {} ended by itself", replica.index);
        end(&mut host);
        self.pause(0..3_000);
        replica.start_again(&mut host);
        1
    }

    /// Often for longer than a call's timeout, the relay's lease and the group's session.
    fn freeze_host(&mut self) -> usize {
        let replica = self.victim(self.round.replicas);
        replica.host.lock().unwrap().signal(Signal::STOP);
        self.pause(2_000..12_000);
        replica.host.lock().unwrap().signal(Signal::CONT);
        1
    }

    /// The leader of the topic's first partition, and then its neighbour.
    fn kill_brokers(&mut self, topic: &str, count: usize) -> usize {
        let servers = self.round.servers;
        let (leader, nodes) = (servers.leader_of(topic), &mut servers.kafka.lock().unwrap().nodes);
        let victims = Vec::from_iter((leader..leader + count).map(|id| id % BROKERS));
        victims.iter().for_each(|id| nodes[*id].kill());
        servers.await_in_sync_at_most(BROKERS - count);
        self.pause(0..4_000);
        victims.iter().for_each(|id| nodes[*id].start().unwrap());
        victims.iter().for_each(|id| nodes[*id].await_up().unwrap());
        servers.await_all_in_sync();
        self.round.note("  Kafka is whole again");
        1
    }

    fn add_partition(&mut self) -> usize {
        let topic = self.any_topic();
        let count = kafka::partition_count(&topic);
        usize::from(
            (count < MAX_PARTITIONS).then(|| kafka::grow_topic(&topic, count + 1)).is_some(),
        )
    }

    fn restart_database(&mut self, signal: Signal) -> usize {
        let mut postgres = self.round.servers.postgres.lock().unwrap();
        postgres.stop(signal).unwrap();
        self.pause(0..2_000);
        postgres.start_again().unwrap();
        1
    }

    /// Mostly the answer is lost, which leaves the host in doubt. Else the request is.
    fn trip(
        &mut self,
        network: Network,
        request: fn(&[u8]) -> bool,
        answer: fn(&[u8]) -> bool,
    ) -> usize {
        let answer = self.random.random_ratio(3, 4).then_some(answer);
        let proxies = || self.round.replicas.iter().map(network);
        for proxy in proxies() {
            proxy.set_tripwire(Some(Tripwire { request, answer }));
        }
        for _ in 0..25 {
            if !self.round.pause(Duration::from_millis(200)) || !proxies().all(Proxy::has_tripwire)
            {
                break;
            }
        }
        proxies().filter(|proxy| proxy.set_tripwire(None).is_none()).count()
    }

    /// Either its connections are reset, or nothing passes and what was sent arrives late.
    fn isolate(&mut self, network: Network) -> usize {
        let proxy = network(self.victim(self.round.replicas));
        let stall = self.random.random::<bool>().then(|| proxy.stall());
        if stall.is_none() {
            proxy.cut();
        }
        self.pause(500..8_000);
        proxy.mend();
        1
    }

    /// One host after another, so that they differ for a while.
    fn stagger(&mut self, mut change: impl FnMut(&Replica)) {
        let mut replicas = Vec::from_iter(self.round.replicas);
        replicas.shuffle(&mut self.random);
        for replica in replicas {
            change(replica);
            self.pause(500..2_000);
        }
    }

    fn reload(&mut self) -> usize {
        let batch = *[1, 16, 1024, 1024].choose(&mut self.random).unwrap();
        self.stagger(|replica| {
            replica.deploy_next_version();
            replica.set_batch(batch);
        });
        1
    }

    /// Written in place and cut short, as by a copy that failed.
    fn break_handler(&mut self) -> usize {
        let (stage, handler) = chain::handlers().choose(&mut self.random).unwrap();
        let whole = fs::read(self.round.replicas[0].plugin(stage, handler)).unwrap();
        let half = &whole[..whole.len() / 2];
        self.stagger(|replica| fs::write(replica.plugin(stage, handler), half).unwrap());
        let site = self.round.site;
        self.stagger(|replica| site.put(replica.plugin(stage, handler), &whole));
        1
    }

    fn break_settings(&mut self) -> usize {
        let round = self.round;
        self.stagger(|replica| {
            // No host would start with them.
            let _no_restart = replica.host.lock().unwrap();
            let good = fs::read_to_string(replica.settings_file()).unwrap();
            round.site.put(replica.settings_file(), good.replace("ordering =", "odrering ="));
            round.pause(Duration::from_secs(2));
            round.site.put(replica.settings_file(), good);
        });
        1
    }
}
