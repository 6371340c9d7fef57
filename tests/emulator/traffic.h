// Counts what a warp's requests would cost. The lanes' n-th accesses from one place in the code form one request.

struct Traffic {
    int64_t sectors_read, sectors_read_needed, sectors_written, sectors_written_needed;
    int64_t shared_cycles, shared_cycles_needed, wide_bytes, global_bytes;
};

class TrafficCounter {
    struct Touch { int lane; uintptr_t address; };
    struct Site {
        size_t size;
        bool is_write;
        int visits[32];
        std::vector<std::vector<Touch>> requests;
    };
    std::map<std::pair<uintptr_t, bool>, Site> warps[32];

    static int64_t distinct(std::vector<uintptr_t>& numbers) {
        std::sort(numbers.begin(), numbers.end());
        numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
        return numbers.size();
    }

    static void count_global(const Site& site, const std::vector<Touch>& request, Traffic& traffic) {
        std::vector<uintptr_t> sectors, addresses;
        for (const Touch& touch : request) {
            addresses.push_back(touch.address);
            for (uintptr_t i = touch.address / 32; i <= (touch.address + site.size - 1) / 32; ++i) sectors.push_back(i);
        }
        const int64_t bytes = distinct(addresses) * site.size;
        (site.is_write ? traffic.sectors_written : traffic.sectors_read) += distinct(sectors);
        (site.is_write ? traffic.sectors_written_needed : traffic.sectors_read_needed) += (bytes + 31) / 32;
        traffic.global_bytes += bytes;
        traffic.wide_bytes += site.size >= 16 ? bytes : 0;
    }

    // Accesses of 8 and 16 bytes are served a half and a quarter of a warp at a time.
    static void count_shared(const Site& site, const std::vector<Touch>& request, Traffic& traffic) {
        const int together = 128 / std::clamp<int>(site.size, 4, 16);
        for (int first = 0; first < 32; first += together) {
            std::vector<uintptr_t> words;
            for (const Touch& touch : request)
                if (touch.lane >= first && touch.lane < first + together)
                    for (uintptr_t i = touch.address / 4; i <= (touch.address + site.size - 1) / 4; ++i) words.push_back(i);
            int banks[32] = {};
            traffic.shared_cycles_needed += (distinct(words) + 31) / 32;
            for (uintptr_t word : words) ++banks[word % 32];
            traffic.shared_cycles += *std::max_element(banks, banks + 32);
        }
    }

public:
    void record(int thread, uintptr_t place, uintptr_t address, size_t size, bool shared, bool is_write) {
        Site& site = warps[thread / 32][{place, shared}];
        site.size = size, site.is_write = is_write;
        const size_t visit = site.visits[thread % 32]++;
        if (visit == site.requests.size()) site.requests.emplace_back();
        site.requests[visit].push_back({thread % 32, address});
    }

    void finish_block(Traffic& traffic) {
        for (auto& sites : warps) {
            for (auto& [key, site] : sites)
                for (auto& request : site.requests) (key.second ? count_shared : count_global)(site, request, traffic);
            sites.clear();
        }
    }
};
